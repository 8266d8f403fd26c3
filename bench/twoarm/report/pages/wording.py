"""Numbers and names as a report words them."""

import re
from collections.abc import Mapping, Sequence

from markupsafe import Markup

from twoarm.core.text import markdown_text, money, printable
from twoarm.scoring.outcomes import Amount, Outcome, Rate
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio

SCRIPTED = "SCRIPTED AGENT"
TIMES = "\N{MULTIPLICATION SIGN}"
_CODE = re.compile(r"`([\w.:-]+(?: [\w.:-]+)*)`")  # a command or a setting, with nothing that markup would act on


def share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / total:.0%})" if total else "0 of 0"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds >= 7200:
        return f"{seconds / 3600:,.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds:.2f} s"


def p_value(value: float) -> str:
    if value < 1e-300:
        return "under 1e-300"
    return f"{value:.1e}".replace("e-0", "e-") if value < 0.001 else f"{value:.3g}"


def listed(parts: Sequence[str], last: str = " and ") -> str:
    """As in `a, b and c`."""
    return last.join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def quoted(names: Sequence[str], last: str = " and ") -> str:
    return listed([f'"{name}"' for name in names], last)


def number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.1f}".removesuffix(".0")


def amount(outcome: Amount, value: float) -> str:
    """A value in the outcome's unit."""
    return {"count": number, "money": money, "seconds": duration}[outcome.unit](value)


def in_a_sentence(outcome: Outcome) -> str:
    """Its label, as it stands in the middle of a sentence."""
    return outcome.label[0].lower() + outcome.label[1:]


def better_and_worse(outcome: Outcome) -> tuple[str, str]:
    """What an arm does if it is better on the outcome, and if it is worse."""
    is_more_better = isinstance(outcome, Rate) and outcome.better == "more"
    return (outcome.if_more, outcome.if_less) if is_more_better else (outcome.if_less, outcome.if_more)


def margin_size(outcome: Outcome, margin: float) -> str:
    return f"{100 * margin:g} points" if isinstance(outcome, Rate) else f"{100 * margin:g}%"


def interval(limits: tuple[float, float]) -> str:
    return f"{100 * limits[0]:+.1f} to {100 * limits[1]:+.1f} points"


def times(ratio: float | None) -> str:
    if ratio is None:
        return "unknown"
    if ratio >= 100:
        return f"{ratio:,.0f}{TIMES}"
    return f"{ratio:.2f}{TIMES}" if ratio >= 0.1 else f"{ratio:.2g}{TIMES}"


def confidence(level: float) -> str:
    """The confidence of an interval at this level of significance: 95% for 0.05."""
    return f"{100 * (1 - level):.6g}%" if level < 0.001 else f"{100 * (1 - level):.4g}%"


def findings(found: Comparison | Ratio) -> list[str]:
    """The direction and the margin's result, if shown. With neither, the comparison is inconclusive."""
    where = "_on_these_tasks" if found.pairs else ""
    if (found.direction, found.margin) == (f"better{where}", "non_inferior"):  # the second would only puzzle
        return [found.direction]
    margin = [] if found.margin in (None, "not_shown") else [f"{found.margin}{where}"]
    return margin if found.direction == "not_shown" else [found.direction, *margin]


def for_similar_tasks(found: Comparison | Ratio) -> Comparison | Ratio:
    """A comparison over pairs, with the wider interval in place of its own. That has to stand beside it."""
    assert found.pairs
    return found.model_copy(update={"interval_adjusted": found.pairs.interval_for_similar_tasks, "pairs": None})


def estimate_of(found: Comparison | Ratio) -> str:
    if isinstance(found, Ratio):
        return times(found.ratio)
    return "unknown" if found.difference is None else f"{100 * found.difference:+.1f} points"


def interval_of(found: Comparison | Ratio) -> str:
    """The adjusted interval, which decides the verdict."""
    if isinstance(found, Comparison):
        return interval(found.interval_adjusted)
    low, high = found.interval_adjusted
    if high is None:
        return f"{times(low)} or more" if low else "unbounded"
    return f"{times(low)} to {times(high)}" if low else f"{times(high)} or less"


def html_with_code(text: str) -> Markup:
    """The text, escaped, with each command or setting in backticks set as code."""
    parts = enumerate(_CODE.split(printable(text)))
    return Markup().join(Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in parts)


def markdown_with_code(text: str) -> str:
    """As `html_with_code`, for Markdown."""
    escaped = markdown_text(text)
    for code in _CODE.finditer(text):
        escaped = escaped.replace(markdown_text(code[0]), code[0])
    return escaped


def words(code: str) -> str:
    return code.replace("_", " ")


def tally(counts: Mapping[str, int], names: Mapping[str, str] = {}) -> str:
    """Counts as a list, the commonest first. A name follows its count, and a code that has none goes before it."""
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{n:,} {names[code]}" if code in names else f"{words(code)} ({n:,})" for code, n in ordered)
