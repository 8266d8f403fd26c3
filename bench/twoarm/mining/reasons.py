"""Why a candidate is not a task, the flags of screens, and the funnel that counts them. Programs rely on the codes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from twoarm.core.storage import Record
from twoarm.study.tasks import Status, Task

STAGES = {
    "merged": "Merged changes that mining has reached",
    "whole": "Stand as one change, on a known base",
    "tested": "Change both source and tests",
    "fix": "Are bug fixes of a workable size",
    "fair": "Pass the fairness screens",
    "checked": "Could be built and tested",
    "accepted": "Have tests that flip, and are accepted",
}


class DropReason(NamedTuple):
    """What a reason's code means, and what a user can do about it."""

    stage: str
    meaning: str
    remedy: str | None = None
    can_overrule: bool = False


_SET_UP = "The toolchain's settings, `variables`, `packages`, `services`"
_ACCEPT = "`twoarm tasks accept`"
_REWRITE = "Edit its statement.md"
REASONS = {
    "no_parent": DropReason(
        "whole", "It is the first commit, or the oldest of a shallow clone.", "`git fetch --unshallow`"
    ),
    "branch_merge": DropReason(
        "whole", "It joins long-lived branches. The changes inside it are candidates of their own."
    ),
    "part_of_pull_request": DropReason(
        "whole", "It is part of a rebased pull request, whose last commit is the candidate."
    ),
    "unclear_base": DropReason(
        "whole", "History and its pull request disagree on where the fix begins.", _ACCEPT, True
    ),
    "commit_gone": DropReason(
        "whole",
        "Its commits are no longer in the repository, whose history was rewritten.",
        "`git fetch`, or mine again",
    ),
    "no_source_change": DropReason("tested", "It changes only tests, documents or the layer.", "`tests.exempt`"),
    "no_test_change": DropReason("tested", "It changes no test.", "`tests.add`"),
    "outside_folder": DropReason("tested", "It changes no test in the project's folder.", "`folder`"),
    "not_a_fix": DropReason("fix", "It reads as a feature, refactoring, chore or revert.", "`mining.fixes_only`", True),
    "too_large": DropReason("fix", "It changes too much source.", "`mining.max_files`, `mining.max_lines`", True),
    "empty_statement": DropReason(
        "fair", "Its statement gives nothing to work from.", "`github`, `mine --issues`", True
    ),
    "statement_quotes_fix": DropReason("fair", "Its statement holds code that the fix adds.", _REWRITE, True),
    "reverted": DropReason("fair", "The fix was taken back, and did not land again.", _ACCEPT, True),
    "duplicate": DropReason("fair", "An accepted task makes the same change.", _ACCEPT, True),
    "rewritten": DropReason(
        "fair", "The same fix is a task under the commit that it had before history was rewritten."
    ),
    "rejected_by_user": DropReason("fair", "You rejected it.", _ACCEPT, True),
    "environment_failed": DropReason(
        "checked",
        "Its environment could not be built.",
        "The toolchain's settings, `packages`",
    ),
    "sandbox_failed": DropReason("checked", "The sandbox failed while it was being checked.", "`sandbox`"),
    "tests_cannot_run": DropReason(
        "checked",
        "The tests of its bug do not load, are skipped or are left out, even with the fix.",
        _SET_UP,
    ),
    "tests_did_not_finish": DropReason(
        "checked", "Its tests hang or crash with the fix.", "`validation.test_seconds`, `validation.memory`"
    ),
    "needs_rebuild": DropReason(
        "checked",
        "It changes compiled code that cannot be built again offline.",
        "`toolchain: custom`",
    ),
    "patch_does_not_apply": DropReason("accepted", "The imported patches do not apply to their base."),
    "no_tests_to_run": DropReason(
        "accepted", "No test module goes with the test files that it changes.", "`toolchain`"
    ),
    "no_test_flips": DropReason("accepted", "No test fails before the fix and passes after it."),
    "other_tests_flip": DropReason(
        "accepted", "The tests that flip check another change than the one it reports.", _REWRITE
    ),
    "fix_in_test_helper": DropReason(
        "accepted", "A file that looks like a test helper may hold a part of the fix.", "`tests.add`, `tests.exempt`"
    ),
    "base_holds_fix": DropReason(
        "accepted", "A document, comment or copy in its base has the fix's code.", _ACCEPT, True
    ),
    "fails_with_fix": DropReason("accepted", "Its tests fail even with the fix, offline.", _SET_UP),
    "unstable_tests": DropReason("accepted", "The tests that flip do not do so in every pass."),
    "only_snapshots": DropReason(
        "accepted", "Only recorded output grades it, and its statement does not say what is wrong.", _REWRITE, True
    ),
    "no_symptom": DropReason(
        "accepted",
        "Its text names nothing wrong, and no failure of its tests is short enough to show.",
        _REWRITE,
        True,
    ),
    "needs_new_name": DropReason(
        "accepted", "The tests need a name or message that only the fix introduces.", _REWRITE, True
    ),
}
# Mining again tries these again, since the cause may have passed.
TRANSIENT = ("environment_failed", "sandbox_failed")
# Editing the statement may mend these.
WORDING_REASONS = ("empty_statement", "statement_quotes_fix")
# With those that only validation finds.
STATEMENT_REASONS = frozenset({*WORDING_REASONS, *(code for code in REASONS if REASONS[code].remedy == _REWRITE)})

VALIDATION_FLAGS = {
    "hangs_on_base": "The hang is the bug, so trials get less time for their tests.",
    "tests_do_not_load_on_base": "A test module does not load before the fix, so all its tests seem to flip.",
    "may_need_new_name": "Its tests may need words that the statement lacks. The fix does not build without them.",
    "base_may_hold_fix": "A file of its base has some of the fix's code.",
    "tests_in_base": "Its base already has tests that flip, marked as skipped or failing.",
    "older_release_installed": "The tests or their tools need a copy of the project, which is no newer than the base.",
    "unstable_tests_left_out": "Some tests differed between passes.",
}
# What a user may overrule, and only validation shows.
VALIDATION_SCREENS = frozenset({"needs_new_name", "base_holds_fix", "only_snapshots", "no_symptom"})
GUESSES = frozenset({"statement_describes_fix", "thin_statement", "fixed_again"})
# The flags that say that a task may be unfair. The others only tell how it was made or is run.
DOUBTS = GUESSES - {"fixed_again"} | {"may_need_new_name", "base_may_hold_fix", "tests_in_base"}
SOURCE_FLAGS = frozenset({"issue_not_used", "no_edit_history", "issue_undated"})
SCREEN_FLAGS = GUESSES | SOURCE_FLAGS | {"overruled"}


class Dropped(Exception):
    """The finding that a candidate is no task, as a code of `REASONS`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(REASONS[reason].meaning)
        self.reason = reason
        self.detail = detail
        self.status: Status = "error" if REASONS[reason].stage == "checked" else "rejected"

    def __reduce__(self) -> tuple[type["Dropped"], tuple[str, str]]:
        return Dropped, (self.reason, self.detail)

    def applied_to(self, task: Task) -> Task:
        return task.with_outcome(self.status, self.reason, self.detail)


class Stage(Record):
    """How many candidates are left after one stage."""

    stage: str
    meaning: str
    left: int


class DropCount(Record):
    """How many candidates one reason dropped."""

    reason: str
    count: int
    meaning: str
    remedy: str | None


class Funnel(Record):
    """What became of a study's candidates."""

    accepted: int
    rejected: int
    error: int
    newest_error: str | None  # a task
    reasons: Mapping[str, int]
    funnel: tuple[Stage, ...]
    losses: tuple[DropCount, ...]  # the largest first
    statement_sources: Mapping[str, int]  # of the accepted tasks
    flags: Mapping[str, int]


def funnel_of(tasks: Sequence[Task]) -> Funnel:
    reasons = Counter(task.reason for task in tasks if task.reason)
    statuses = Counter(task.status for task in tasks)
    accepted = [task for task in tasks if task.status == "accepted"]
    stages, left = [], len(tasks)
    for stage, meaning in STAGES.items():
        left -= sum(count for reason, count in reasons.items() if REASONS[reason].stage == stage)
        stages.append(Stage(stage=stage, meaning=meaning, left=left))
    return Funnel(
        accepted=statuses["accepted"],
        rejected=statuses["rejected"],
        error=statuses["error"],
        newest_error=next((task.id for task in tasks if task.status == "error"), None),
        reasons=reasons,
        funnel=tuple(stages),
        losses=tuple(
            DropCount(reason=reason, count=count, meaning=REASONS[reason].meaning, remedy=REASONS[reason].remedy)
            for reason, count in reasons.most_common()
        ),
        statement_sources=Counter(task.statement_source for task in accepted),
        flags=Counter(flag for task in accepted for flag in task.flags),
    )
