"""Exports of GitLab, Jira and Linear."""

import json
from datetime import datetime

import pytest

from helpers import calc_repo
from screening import bare_study, edit, screened
from twoarm.core.errors import BadInput
from twoarm.core.work import Progress
from twoarm.mining.sources import Sources
from twoarm.mining.trackers.exports import keep_issues, read_export
from twoarm.mining.trackers.issues import TextUnknown, cited_keys

BODY = 'It says "é", then\n\n  stops; always'
CELL = '"' + BODY.replace('"', '""') + '"'
JIRA = f"""Summary,Issue key,Issue id,Issue Type,Created,Labels,Labels,Description
Sums,APP-7,1,Bug,02/Jan/25 1:30 PM,a,b,{CELL}
"""
RICH_TEXT = {
    "type": "doc",
    "content": [
        {"type": "paragraph", "content": [{"type": "text", "text": 'It says "é", then'}]},
        {"type": "text", "text": "  stops; always"},
    ],
}
FIELDS = {"summary": "Sums", "description": RICH_TEXT, "created": "2025-01-02T13:30:00.000+0100"}
NODE = {"id": "0a-1", "identifier": "APP-7", "title": "Sums", "description": BODY, "createdAt": "2025-01-02T13:30:00Z"}
EXPORTS = {
    "jira.csv": (JIRA, "APP-7", ""),
    "spreadsheet.csv": (
        f"\ufeffsep=;\nOur bugs;;;\n;;;\n Issue Key ;SUMMARY;Description;Created;Type\n"
        f"app-7;Sums;{CELL};02.01.2025 13:30;Bug\n;;;\n".replace("\n", "\r\n"),
        "APP-7",
        "",
    ),
    "gitlab.csv": (
        f'Title,Description,Issue ID,Created At (UTC),Labels\nSums,{CELL},7,2025-01-02 13:30:00,"Bug,a"\n',
        "#7",
        "Z",
    ),
    "linear.csv": (
        f"ID,Title,Description,Labels,Created\nAPP-7,Sums,{CELL},Bug,Thu Jan 02 2025 13:30:00 GMT+0100 (CET)\n",
        "APP-7",
        "+01:00",
    ),
    "jira.json": (
        {"issues": [{"id": "1", "key": "APP-7", "fields": FIELDS | {"issuetype": {"name": "Bug"}}}]},
        "APP-7",
        "+01:00",
    ),
    "linear.json": ({"data": {"issues": {"nodes": [NODE | {"labels": {"nodes": [{"name": "Bug"}]}}]}}}, "APP-7", "Z"),
    "gitlab.json": (
        [{"id": 9, "iid": 7, "title": "Sums", "description": BODY, "created_at": NODE["createdAt"], "labels": ["Bug"]}],
        "#7",
        "Z",
    ),
}


def export(folder, content, name="issues.csv"):
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize("name", EXPORTS)
def test_every_tracker_gives_the_same_issue(tmp_path, name):
    content, key, zone = EXPORTS[name]
    (issue,) = read_export(export(tmp_path, content, name))
    assert (issue.key, issue.title, issue.body, "Bug" in issue.labels) == (key, "Sums", BODY, True)
    assert issue.created_at == datetime.fromisoformat(f"2025-01-02T13:30{zone}")


@pytest.mark.parametrize(
    "cells",
    [
        ("2/1/25", "13/1/25"),
        ("1/2/2025", "1/13/2025"),
        ("45659", "45670,0"),
        ("25/1/2", "25/1/13"),
        ("2.1.25", "13.1.25"),
    ],
)
def test_the_column_shows_which_is_the_day(tmp_path, cells):
    text = "ID;Title;Description;Created\n" + "".join(f"{key};a;b;{cell}\n" for key, cell in enumerate(cells))
    assert [str(issue.created_at.date()) for issue in read_export(export(tmp_path, text))] == [
        "2025-01-02",
        "2025-01-13",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JIRA.replace("02/Jan/25", "02/01/25"), "line 2: the file does not show whether `02/01/25"),
        (JIRA.replace("02/Jan/25", "25/06/20"), "whether `25/06/20 1:30 PM` is 2020-06-25 or 2025-06-20"),
        (JIRA.replace("02/Jan/25", "13/02/2025") + "b,APP-8,2,Bug,02/13/2025", "line 5: `02/13/2025` has its parts in"),
        (JIRA.replace("02/Jan/25", "31/02/2025"), "is not a date"),
        (JIRA.replace("Jan", "Mär"), "in digits or in English"),
        (JIRA.replace("02/Jan/25 1:30 PM", "12"), "line 2: `12` is not a date"),
        (JIRA.replace("APP-7", "seven"), "line 2: `seven` is not an issue's key"),
        (JIRA.replace("Description", "Notes"), "no header row"),
        (JIRA + "Other,APP-7\n", "line 5: an earlier, different issue"),
        (JIRA + 'Other,APP-8,2,Bug,,,,"Cut off\nA,APP-9', "line 5 is not valid CSV"),
        (JIRA + "Other,APP-8,2,Bug,,,,One, two\n", "line 5 has more cells"),
        (JIRA.encode("cp1252"), "CSV UTF-8"),
        ('[{"key": "APP-1"', "not valid JSON"),
        ([{"name": "x"}], "issue 1 should have a key"),
        ([], "holds no issues"),
    ],
)
def test_a_bad_export_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read_export(export(tmp_path, content, "issues.txt"))


@pytest.mark.parametrize(
    ("message", "branch", "keys"),
    [
        ("[app-1] Mend sums\n\nAs APP-2 did", "", ["APP-1"]),
        ("Mend sums", "me/fix_app-1-sums", ["APP-1"]),
        ("Mend sums", "1-mend-sums", ["#1"]),
        ("Mend sums\n\nCloses #1", "", ["#1"]),
        ("Mend sums\n\nJira: APP-2", "", ["APP-2"]),
        ("Mend APP-12, a regression from APP-1\n\nSee APP-2. Closes other/project#1", "", []),
        ("Merge pull request #1 from a/b\n\nSee merge request a/b!1", "", []),
    ],
)
def test_keys_are_found_where_they_name_the_work(message, branch, keys):
    assert cited_keys([message], branch, {"APP-1", "APP-2", "#1"}) == keys


def test_exports_add_up_are_marked_and_never_give_an_issue_from_after_the_work(tmp_path):
    repo = calc_repo(tmp_path / "repo")
    early, late, undated = (edit(repo, f"m{key}", f"APP-{key}: allow zero") for key in (7, 8, 9))
    study = bare_study(repo, tmp_path / "study")
    for text in (
        JIRA + "Afterwards,APP-8,2,Bug,11/Mar/25 1:30 PM,,,Why\n",
        "Key,Title,Description\nAPP-9,Zero,Fails\n",
    ):
        Sources(study.projects[0], Progress()).add_exports([export(tmp_path, text)])
    found = screened(study)
    assert (found[early].reason, found[early].text) == (None, f"Sums\n\n{BODY}\n")
    assert [(found[each].source, found[each].flags - {"thin_statement"}) for each in (early, late, undated)] == [
        ("tracker", {"no_edit_history"}),
        ("commit", {"issue_not_used"}),
        ("tracker", {"no_edit_history", "issue_undated"}),
    ]


@pytest.mark.parametrize("day", ["2025-03-10", "10/Mar/25", "45726"])
def test_a_day_with_no_time_is_not_known_to_come_before_that_days_work(tmp_path, day):
    (issue,) = read_export(export(tmp_path, f"ID,Title,Description,Created\n1,a,b,{day}\n"))
    assert issue.as_of(datetime.fromisoformat("2025-03-11T00:00Z")) == ("a", "b")
    with pytest.raises(TextUnknown):
        issue.as_of(datetime.fromisoformat("2025-03-10T18:00Z"))


def test_rich_text_keeps_all_that_it_says(tmp_path):
    nodes = [
        {"type": "mention", "attrs": {"id": "1", "text": "@ops"}},
        {"type": "inlineCard", "attrs": {"url": "https://example.invalid/a"}},
        {"type": "status", "attrs": {"text": "BLOCKED"}},
        {"type": "date", "attrs": {"timestamp": "1735776000000"}},
        {"type": "text", "text": "five", "marks": [{"type": "strike"}]},
        {"type": "text", "text": "six", "marks": [{"type": "code"}, {"type": "link", "attrs": {"href": "/6"}}]},
        {"type": "mediaInline", "attrs": {"id": "2"}},
    ]
    spaced = [part for node in nodes for part in (node, {"type": "text", "text": " "})]
    issues = [{"key": "A-1", "summary": "a", "description": {"type": "doc", "content": spaced}}]
    (issue,) = read_export(export(tmp_path, issues, "issues.json"))
    assert issue.body == "@ops https://example.invalid/a BLOCKED 2025-01-02 ~~five~~ [`six`](/6) [attachment]"


def test_an_export_names_the_issues_whose_text_it_replaces(tmp_path):
    kept = tmp_path / "kept.json"
    replaced = [keep_issues(kept, read_export(export(tmp_path, text))) for text in (JIRA, JIRA, JIRA.replace("é", "e"))]
    assert replaced == [[], [], ["APP-7"]]
