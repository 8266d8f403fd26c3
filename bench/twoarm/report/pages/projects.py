"""What a report says of each of a study's projects. The verdict itself pools them."""

from collections.abc import Iterator, Mapping, Sequence

from twoarm.protocol.lock import Lock
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import Concern, ReportSection, Table
from twoarm.report.pages.study_sections import LAYERS
from twoarm.report.pages.tables import comparison_table
from twoarm.report.pages.wording import in_a_sentence
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio

_EXPLORATORY = (
    "Only the pooled result decides, with each task counting the same. These are not corrected for their number, "
    "and a difference between two projects is not tested."
)


def project_section(summary: Summary, lock: Lock, names: Mapping[str, str]) -> ReportSection:
    """Each project and its own results. `names` are private, and without them a project has only its id."""
    if not lock.projects:
        return ReportSection("projects", "Projects")
    results = [
        comparison_table(
            f'{summary.outcome(outcome).label} by project, against "{summary.control}" (exploratory)',
            summary,
            {names.get(project, project): found for project, found in by_project.items()},
            _EXPLORATORY,
            heading="Project",
        )
        for outcome, by_project in _by_outcome(summary).items()
    ]
    return ReportSection("projects", "Projects", tables=[_project_table(summary, lock, names), *results])


def project_concerns(summary: Summary, names: Mapping[str, str]) -> Iterator[Concern]:
    """A harm in one project that pooling hides."""
    for outcome, by_project in _by_outcome(summary).items():
        for project, found in by_project.items():
            for arm in sorted(_worse(found) - _worse(summary.comparisons_of(outcome))):
                yield Concern(
                    f'In the project {names.get(project, project)} alone, "{arm}" did significantly worse than '
                    f'"{summary.control}" in {in_a_sentence(summary.outcome(outcome))}, though not over all '
                    f"{len(by_project)} projects. That is exploratory.",
                    undermines=True,
                )


def _worse(found: Sequence[Comparison | Ratio]) -> set[str]:
    return {each.arm for each in found if each.direction.startswith("worse")}


def _by_outcome(summary: Summary) -> dict[str, Mapping[str, Sequence[Comparison | Ratio]]]:
    return {**summary.outcomes_by_project, "resolved": summary.by_project} if len(summary.by_project) > 1 else {}


def _project_table(summary: Summary, lock: Lock, names: Mapping[str, str]) -> Table:
    rows = []
    for project, tasks in lock.tasks_by_project.items():
        toolchains = {lock.environments[lock.tasks[task].environment].toolchain for task in tasks}
        layers = lock.project_of(tasks[0]).layers
        label = f"{names[project]} ({project})" if project in names else project
        kinds = (LAYERS[layers[arm].kind] for arm in summary.arms)
        rows.append([label, ", ".join(sorted(toolchains)), *kinds, f"{len(tasks):,}"])
    header = ["Project", "Toolchain", *(f"Arm {arm}" for arm in summary.arms), "Tasks"]
    return Table("As registered", header, rows, len(header) - 1)
