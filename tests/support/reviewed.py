"""A cheap study to review: three tasks, and a candidate that a screen drops. Its texts are full of markup."""

import json
import re
from types import SimpleNamespace

from helpers import Repo, StudyFolder
from shell_projects import SHELL_TESTS

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b>"
FIX_LINE = "value=$(expr 4 / 2); unset scratch_value_of_the_fix"
QUOTING = f"The value is one and should be two. Write `{FIX_LINE}` there."


def _fix(repo, name, message, padding=0):
    repo.commit(f"Add {name}", {f"{name}.sh": "value=1\n"})
    result = f"""$(. ./{name}.sh; [ $value = 2 ] || echo '<failure message="the value is &lt;i&gt;one"/>')"""
    test = f"""# {MARKUP}\necho "<testcase name='{name}'>{result}</testcase>"\n"""
    source = f"{FIX_LINE}\n# {name} {MARKUP}\n" + "".join(f"line_{number}=1\n" for number in range(padding))
    return repo.commit(message, {f"{name}.sh": source, f"tests/test_{name}.sh": test})


def mine_for_review(folder):
    """The study, and the ids of its tasks by name, of which `large` is dropped and `last` is the newest."""
    repo = Repo(folder / "repo")
    repo.commit("Start", {"AGENTS.md": "MARKER-OF-THE-LAYER\n"})
    symptom = "\n\nReading the value of {} gives one, where everybody expects to get two."
    commits = {
        name: _fix(repo, name, f"Fix the value of {name}{title}{symptom.format(name)}", padding)
        for name, title, padding in [("large", "", 30), ("first", "", 0), ("second", "", 0), ("last", f" {MARKUP}", 0)]
    }
    study = StudyFolder.of(repo, folder / "study", toolchain="custom", custom=SHELL_TESTS, mining={"max_lines": 20})
    study.runner("agent", "true")
    tasks = study.mined()
    assert [tasks[commit]["reason"] for commit in commits.values()] == ["too_large", None, None, None]
    return study, SimpleNamespace(**{name: tasks[commit]["id"] for name, commit in commits.items()})


def statement_path(study, task_id):
    return study.path / f"tasks/{task_id}/statement.md"


def page_data(study):
    """Writes the review page, and returns what its script reads."""
    study.run("tasks", "--html")
    page = (study.path / "analysis/review/index.html").read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
