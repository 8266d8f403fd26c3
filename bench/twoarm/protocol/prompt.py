"""What the agent is told."""

from twoarm.core.storage import Record

PLACEHOLDER = "{statement}"


class BuiltInPrompt(Record):
    """Says nothing of instruction files, tests to come or the experiment, which would favour an arm."""

    task: str = f"Fix the following bug in the repository in the current directory.\n\n{PLACEHOLDER}"
    closing: str = (
        "There is no network access, and nobody to ask. End your final message with one last line that is "
        "exactly `STATUS: fixed` if you fixed the bug, or exactly `STATUS: not fixed` if you did not."
    )

    def template(self, own: str | None) -> str:
        text = own or self.task
        if PLACEHOLDER not in text:
            text += f"\n\n{PLACEHOLDER}"
        return f"{text}\n" if "STATUS: fixed" in text and "STATUS: not fixed" in text else f"{text}\n\n{self.closing}\n"


def fill(template: str, statement: str) -> str:
    return template.replace(PLACEHOLDER, statement)
