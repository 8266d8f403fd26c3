"""Projects whose tests are shell scripts, so that mining and a trial cost little."""

import yaml

SHELL_TESTS = {
    "test": "{ echo '<testsuite>'; for test; do sh $test; done; echo '</testsuite>'; } >out.xml",
    "reports": ["out.xml"],
}


def shell_fix(repo, name, *folders):
    """Commits a wrong value, then one fix of it with a test in each folder. Returns the fix."""
    places = [f"{folder}/" for folder in folders] or [""]
    test = f"""echo "<testcase name='{name}'>$(grep -q 2 {name}_value.sh || echo '<failure/>')</testcase>" """
    repo.commit(f"Add {name}", {f"{place}{name}_value.sh": "value=1\n" for place in places})
    files = {f"{name}_value.sh": "value=2\n", f"tests/test_{name}.sh": test}
    return repo.commit(
        f"Fix the value of {name}", {place + path: text for place in places for path, text in files.items()}
    )


def add_project(study, source, name, **settings):
    """Adds a project that validates in one pass. If no toolchain is detected, it gets shell tests."""
    study.run("add", source, "--name", name)
    projects = yaml.safe_load((study.path / "study.yaml").read_text())["projects"]
    projects[name] |= {"validation": {"passes": 1}, **settings}
    if projects[name]["toolchain"] == "custom":
        projects[name]["custom"] = SHELL_TESTS
    study.configure(projects=projects)
