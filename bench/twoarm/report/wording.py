"""Numbers and names as a report words them."""

from collections.abc import Sequence

SCRIPTED = "SCRIPTED AGENT"


def share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.0%})" if total else "0 of 0"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.3g} s" if seconds >= 1 else f"{seconds:.2f} s"


def p_value(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-") if value < 0.001 else f"{value:.3g}"


def quoted(names: Sequence[str]) -> str:
    return " and ".join(f'"{name}"' for name in names)


def number(value: float | None, unit: str = "") -> str:
    return "unknown" if value is None else f"{value:,.1f}".removesuffix(".0") + unit


def money(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"


def interval(limits: tuple[float, float]) -> str:
    return f"{100 * limits[0]:+.1f} to {100 * limits[1]:+.1f} points"
