"""Which Python suits a commit. Old dependencies crash on a new interpreter, so the date decides."""

from collections.abc import Iterable
from datetime import UTC, date, datetime

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

_OLDEST_MINOR = 8
_YEARS_OF_SUPPORT = 5


def settled_minor(day: date) -> int:
    """The newest Python 3.N that had been out for a year. Since 3.8, 3.N is from October of 2011 + N."""
    return max(_OLDEST_MINOR, day.year - 2012 - (day.month < 10))


def first_usable(version: str) -> datetime:
    """When packages had caught up with this Python. An older pytest may crash on it."""
    return datetime(2011 + Version(version).minor, 12, 1, tzinfo=UTC)


def preferences(installed: Iterable[str], requires: str, day: date, asked: str | None) -> list[str]:
    """Versions to try in turn. `3.N` with no patch number has to be downloaded."""
    versions = sorted(map(Version, installed), reverse=True)
    if asked:
        return [*(str(v) for v in versions if f"{v}.".startswith(f"{asked}.")), asked]
    try:
        allowed = SpecifierSet(requires)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    settled = settled_minor(day)
    minors = [m for m in range(_OLDEST_MINOR, settled + 3) if f"3.{m}.0" in allowed or f"3.{m}.99" in allowed]
    if not minors:
        return []
    ideal = min(minors, key=lambda minor: (minor > settled, abs(minor - settled)))
    usable = sorted((v for v in versions if v in allowed), key=lambda v: (v.minor > ideal, abs(v.minor - ideal)))
    suited = [v for v in usable if ideal - _YEARS_OF_SUPPORT < v.minor <= ideal]
    return [*map(str, suited), f"3.{ideal}", *(str(v) for v in usable if v not in suited)]
