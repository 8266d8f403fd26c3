"""What to do next: act on the decision, finish the run, or register a study that would decide."""

from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

from twoarm.core.text import counted, money, rough_duration
from twoarm.protocol.lock import Lock
from twoarm.protocol.power import percent
from twoarm.protocol.schema import Plan
from twoarm.report.numbers.arms import Analysis, ArmVerdict, units_of
from twoarm.report.numbers.next_study import next_study
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.study_sections import arm_in_words
from twoarm.report.pages.wording import in_a_sentence, listed, margin_size, quoted

_MOST_REPEATS_OFFERED = 20  # with more, the tasks are too few for a claim about them to be worth its cost


def step_to_finish(name: str, analysis: Analysis) -> str:
    """For a run with trials pending."""
    if isinstance(analysis, Summary) and analysis.is_spend_exhausted:
        return "The run has reached `limits.spend`, and a higher limit needs an amendment."
    step = f"`twoarm run {name}` goes on with them."
    if isinstance(analysis, Summary) and (look := analysis.sequential):
        after = counted(look.rounds, "round") if look.rounds else counted(look.tasks, "task")
        step += f" The design may stop sooner: look {look.look} comes after {after}."
    return step


def next_step(analysis: Analysis, lock: Lock | None, copies: Collection[str]) -> str:
    """For a finished run. `copies` are the arms that equal the control, on which there is nothing to decide."""

    def named(arms: Sequence[str], last: str = " and ") -> str:
        if lock and len(arms) == 1:  # a name such as "with" says little by itself
            return f'"{arms[0]}" ({arm_in_words(lock, arms[0], only_differences=True)})'
        return quoted(arms, last)

    if not (verdicts := [each for each in analysis.verdicts if each.arm not in copies]):
        return "This study measures only noise. To test a layer, register one whose arms differ."
    arms = {kind: [each.arm for each in verdicts if each.decision == kind] for kind in {v.decision for v in verdicts}}
    control, sentences = named([analysis.control]), []
    if adopted := arms.get("adopt"):
        sentences.append(f"Use {named(adopted, ' or ')} in place of {control}.")
        if len(adopted) > 1:
            sentences.append("They were not compared with each other.")
        if "cost" not in (analysis.primary, *analysis.no_worse) and _costs_more(analysis, adopted):
            sentences.append("Cost had no part in the decision, so weigh that yourself.")
    if rejected := arms.get("reject"):
        sentences.append(f"Prefer {control} to {named(rejected)}.")
    if alike := arms.get("no_difference"):
        sentences.append(f"Choose between {quoted([*alike, analysis.control])} by cost or simplicity.")
    if sentences and analysis.exploratory:
        sentences.append("If much depends on it, confirm that with a registered study first.")
    if undecided := [each for each in verdicts if each.decision == "undecided"]:
        nearest = min(undecided, key=lambda each: analysis.comparison(analysis.primary, each.arm).p)
        which = "" if len(verdicts) == 1 else f' on "{nearest.arm}"{", the nearest" * (len(undecided) > 1)}'
        meanwhile = " ".join(sentences) or "Change nothing on this evidence."
        return f"{meanwhile}\n{' '.join(_to_decide(analysis, nearest, which))}"
    return " ".join(sentences)


def _costs_more(analysis: Analysis, arms: Collection[str]) -> bool:
    used = analysis.ratios.get("cost") or analysis.ratios.get("tokens", ())
    return any(each.arm in arms and (each.ratio_of_totals or 0) > 1 for each in used)


def _to_decide(analysis: Analysis, verdict: ArmVerdict, which: str) -> Iterator[str]:
    plan = Plan()
    if isinstance(analysis, Summary):
        plan = Plan(effect=analysis.power.effect, discordance=analysis.power.discordance, power=analysis.power.target)
    study, primary = next_study(analysis, verdict, plan), analysis.outcome(analysis.primary)
    if not study.units:
        yield f"To decide{which} would take a new study of more than 20,000 trials, or a wider margin."
        return
    repeats, margin = study.repeats_on(analysis.tasks), f", with `margin: {study.margin:g}`" if study.margin else ""
    if analysis.population == "these_tasks":
        size, trials = f"these tasks at `repeats: {repeats}`", 2 * repeats * analysis.tasks
    else:
        size = f"about {study.units:,} tasks" + (f" at `repeats: {study.repeats}`" if analysis.repeats > 1 else "")
        trials = 2 * study.units * study.repeats
    yield f"To decide{which}, register a new study of {size}{margin}."
    yield f"That is {_bill(analysis, verdict.arm, trials)}."
    conditions = [f"the true difference is {margin_size(primary, study.effect)}{' or none' * bool(study.margin)}"]
    conditions += [f"the arms are alike in {in_a_sentence(analysis.outcome(name))}" for name in study.alike_on]
    if any(units_of(analysis.comparison(name, verdict.arm))[2] for name in (analysis.primary, *study.alike_on)):
        conditions.append("no result goes missing")
    yield f"The chance that it decides is about {percent(plan.power)}, if {listed(conditions)}."
    if analysis.population == "similar_tasks" and study.units > analysis.tasks and repeats <= _MOST_REPEATS_OFFERED:
        settings = f"`population: these_tasks` and `repeats: {repeats}`"
        yield f"If you have no more tasks, register it with {settings}, to decide for these tasks only."
    yield "Do not add trials to this study: that makes a false result more likely."


def _bill(analysis: Analysis, arm: str, trials: int) -> str:
    """What so many trials of the arm and the control would take, at the means of this study."""
    parts, pair = [f"{trials:,} trials"], [analysis.arms[name] for name in (arm, analysis.control)]
    if mean := _mean_amount(analysis, "time", arm):
        parts.append(f"{rough_duration(trials * mean)} of agent time")
    if all(each.spend for each in pair):
        parts.append(f"a spend of about {_roughly(trials * fmean((each.spend or 0) / each.trials for each in pair))}")
    elif mean := _mean_amount(analysis, "cost", arm):
        parts.append(f"a cost of about {_roughly(trials * mean)}")
    elif mean := _mean_amount(analysis, "tokens", arm):
        parts.append(f"about {_roughly(trials * mean)} tokens")
    return listed(parts)


def _roughly(value: float) -> str:
    """To two digits."""
    return money(float(f"{value:.2g}")).removesuffix(".00")


def _mean_amount(analysis: Analysis, amount: str, arm: str) -> float | None:
    """Of a trial, over the arm and the control."""
    for found in analysis.ratios.get(amount, ()):
        if found.arm == arm and (units := units_of(found)[1]):
            return (found.total + found.control_total) / (2 * units * (1 if found.pairs else analysis.repeats))
    return None
