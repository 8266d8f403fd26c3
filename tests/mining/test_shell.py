"""`twoarm shell`, with and without a terminal."""

import fcntl
import os
import select
import struct
import subprocess
import sys
import termios

from helpers import Repo, StudyFolder

TEST = (
    """. "./$1"; [ $value = 2 ] || failure="<failure/>"; """
    """echo "<testsuite><testcase name='a'>$failure</testcase></testsuite>" >$TWOARM_REPORTS/a.xml """
    """&& echo "value is $value$failure." """
)


def test_a_user_gets_into_a_tasks_box(kind, tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"src/a.sh": "value=1\n"})
    fix = repo.commit(
        "Fix the value, which should be two", {"src/a.sh": "value=2\n", "tests/test_a.sh": ". src/a.sh\n"}
    )
    chore = repo.commit("Tidy up", {"src/a.sh": "value=2 # two\n"})
    settings = {"custom": {"test": TEST}, "variables": {"MODE": "plain"}, "before_tests": "touch built"}
    study = StudyFolder.of(repo, tmp_path / "study", sandbox=kind, **settings)
    assert study.mined()[fix]["status"] == "accepted"

    script = "cat src/a.sh; ls built tests; echo $MODE$PRIVATE >&2; seq 50000 | tail -c 200000; exit 7"
    result = study.run("shell", fix, "--", "sh", "-c", script, status=1, variables={"PRIVATE": "leak"})
    assert result.stdout.startswith("value=1\nbuilt\n\ntests:\ntest_a.sh\n")
    assert result.stdout.endswith("\n50000\n")
    assert "\nplain\n" in result.stderr
    assert "status 7" in result.stderr
    command = result.stderr.partition("The test command: ")[2].partition("\nplain")[0]

    arguments = [sys.executable, "-m", "twoarm", "-C", study.path, "shell", fix, "--fix"]
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    modes, shown = termios.tcgetattr(theirs), b""
    with subprocess.Popen(arguments, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            for awaited, typed in [
                ("/workspace$ ", f"stty size; {command}; sh -c 'echo sleep$((1+1)); exec sleep 600'\n"),
                ("sleep2", "\x03"),
                ("/workspace$ ", "exit 5\n"),
            ]:
                start = len(shown)
                while awaited.encode() not in shown[start:]:
                    assert select.select([ours], [], [], 60)[0], shown
                    shown += os.read(ours, 4096)
                os.write(ours, typed.encode())
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert b"31 97" in shown
    assert b"value is 2." in shown
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)

    study.configure(custom={"test": TEST, "setup": "echo no such compiler; false"})
    result = study.run("shell", chore, "--json", "--", "sh", "-c", "echo $MODE; cat src/a.sh")
    assert "no such compiler" in result.stderr
    assert '"stdout": "plain\\nvalue=2\\n"' in result.stdout
