"""Transcripts as steps: which conversation a call belongs to, which result answers it, and where layer text came."""

import json

import pytest

from twoarm.agents.gateway.dialect import Item
from twoarm.agents.gateway.session import GatewayConfig, RunState, Session
from twoarm.agents.gateway.usage import Call
from twoarm.agents.transcripts.exposure import Exposure
from twoarm.agents.transcripts.steps import Conversation, conversations_by_run


class Talk:
    """One conversation, whose every request repeats it so far."""

    def __init__(self, session, opening, has_ids, inherited=()):
        self.session, self.has_ids, self.told = session, has_ids, [*inherited, Item("user", opening)]

    def calls(self, command):
        self.last = command
        call = Item("tool_call", json.dumps({"command": command}), "bash", command if self.has_ids else "")
        self.session.record(Call(outcome="answered"), tuple(self.told), [call])
        return self

    def gets(self, result):
        self.told.append(Item("tool_result", result, id=self.last if self.has_ids else ""))
        return self

    def says(self, text):
        self.session.record(Call(outcome="answered"), tuple(self.told), [Item("assistant", text)])


def outline(conversation):
    return [
        outline(each) if isinstance(each, Conversation) else f"{each.text}>{each.result}" if each.is_call else each.text
        for each in conversation.entries
    ]


def outlines(session):
    return {run: list(map(outline, each)) for run, each in conversations_by_run(session.transcript, ()).items()}


@pytest.fixture
def session():
    return Session(GatewayConfig(None, ()), RunState(None, 0), lambda line: None)


@pytest.mark.parametrize("has_ids", [True, False])
def test_sub_agents_that_work_at_once_are_each_nested_where_they_began(session, has_ids):
    main = Talk(session, "task", has_ids).calls("ls").gets("a").calls("spawn")
    one, forked = Talk(session, "one", has_ids).calls("x"), Talk(session, "two", has_ids, main.told).calls("y")
    forked.gets("why").says("two done")
    one.gets("ex").says("one done")
    main.gets("both").calls("ls -a").gets("a").calls("pwd").gets("here").says("done")
    sub_agents = [["one", "x>ex", "one done"], ["two", "y>why", "two done"]]
    assert outlines(session) == {0: [["task", "ls>a", "spawn>both", *sub_agents, "ls -a>a", "pwd>here", "done"]]}


def test_a_retry_a_nudge_a_compaction_and_a_next_run_are_no_sub_agents(session):
    main = Talk(session, "task", True)
    session.record(Call(outcome="fault"), tuple(main.told))
    main.says("hm")
    main.told.append(Item("user", "call a tool"))
    main.calls("ls").gets("a").says("summary")
    Talk(session, "so far", True).calls("pwd").gets("here").says("done")
    session.begin_next_run()
    Talk(session, "task", True).says("again")
    assert outlines(session) == {
        0: [["task", "hm", "call a tool", "ls>a", "summary"], ["so far", "pwd>here", "done"]],
        1: [["again"]],
    }


@pytest.mark.parametrize(
    ("tool", "arguments", "kind", "text"),
    [
        ("Bash", '{"command": "cd src && cat a.py"}', "read", "cd src && cat a.py"),
        ("exec", 'text(await tools.exec_command({"cmd":"python -m pytest -q"}))', "test", "python -m pytest -q"),
        ("run_shell_command", '{"command": "cat > a.py <<E\\nx\\nE"}', "edit", "cat > a.py <<E\nx\nE"),
        ("shell", '{"command": ["bash", "-lc", "ruff check"]}', "command", "ruff check"),
        ("read_file", '{"file_path": "a.py"}', "read", "read_file a.py"),
        ("apply_patch", "*** Begin Patch", "edit", "apply_patch"),
        ("TodoWrite", '{"todos": [', "tool", "TodoWrite"),
    ],
)
def test_each_agents_tools_read_alike(tool, arguments, kind, text):
    result = Item("tool_result", json.dumps({"returncode": 1, "output": "a\nb"}), id="1")
    ((conversation,),) = conversations_by_run([Item("tool_call", arguments, tool, "1"), result], ()).values()
    assert [(step.kind, step.text, step.result) for step in conversation.steps] == [
        (kind, text, "returncode: 1\noutput:\na\nb")
    ]


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ('Done\n{"exit_code":0,"output":"a\\nb"}', "Done\nexit_code: 0\noutput:\na\nb"),
        ('{\n  "output": {"path": "dist"}\n}', '{\n  "output": {"path": "dist"}\n}'),  # a file that was read
    ],
)
def test_only_a_wrapper_around_output_is_written_out(result, shown):
    ((conversation,),) = conversations_by_run([Item("tool_result", result)], ()).values()
    assert [step.result for step in conversation.steps] == [shown]


def test_layer_text_is_marked_on_the_step_that_brought_it_with_its_sections():
    guide = "# Tests\n\nAlways run the tests of the module.\n\n# Money\n\nKeep all money in whole cents.\n"
    transcript = [
        Item("user", "Fix it"),
        Item("tool_call", '{"command": "tail -3 AGENTS.md"}', "bash", "1"),
        Item("tool_result", guide[guide.index("# Money") :], id="1"),
        Item("user", guide),
    ]
    arrivals = Exposure({"AGENTS.md": guide}, [], "Fix it").measure(transcript, lambda lines: set()).arrivals
    ((conversation,),) = conversations_by_run(transcript, arrivals).values()
    marks = [
        [(each.file, each.bytes_seen == each.size, each.sections) for each in s.arrivals] for s in conversation.steps
    ]
    assert marks == [[], [("AGENTS.md", False, ("Money",))], [("AGENTS.md", True, ())]]
