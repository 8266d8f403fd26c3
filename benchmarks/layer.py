"""Reading an instruction layer."""

from collections.abc import Iterator

from benchmarks.setting import Setting, beside, seconds_of
from twoarm.layer.inventory.references import cited_in_markdown


def citations(setting: Setting) -> Iterator[str]:
    def seconds_for(paths: int) -> float:
        line = "".join(f"See examples/a{number}.py. " for number in range(paths))
        return seconds_of(lambda: cited_in_markdown(line))  # once, since the answer is remembered

    seconds_for(1)  # compiles the patterns
    yield beside("A line of 3,000 paths", seconds_for(3000), "750 paths", seconds_for(750), "about 4, and under 2 s")
