"""What GitHub has said about a study's commits. Each answer is kept, so nothing is asked twice or lost with a token."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from twoarm.core.storage import Record, write_durably
from twoarm.mining.trackers.github_client import Client, Json, TooHeavy
from twoarm.mining.trackers.issues import Issue, ProposedCommit, PullRequest, Rename, Revision

Answer = TypeVar("Answer")

_BATCH = 50
# For each type, its connections: further arguments, and what is wanted of each node.
_CONNECTIONS = {
    "Commit": {"associatedPullRequests": ("", "id merged mergeCommit { oid }")},
    "PullRequest": {
        "labels": ("", "name"),
        "commits": ("", "commit { oid authoredDate message parents(first: 1) { totalCount } }"),
        "closingIssuesReferences": ("", "number repository { nameWithOwner }"),
    },
    "Issue": {
        "labels": ("", "name"),
        "userContentEdits": ("", "editedAt deletedAt diff"),
        "timelineItems": (", itemTypes: [RENAMED_TITLE_EVENT]", "... on RenamedTitleEvent { createdAt previousTitle }"),
    },
}
_FIELDS = {
    "Commit": "id",
    "PullRequest": "id number title headRefName createdAt mergeCommit { oid } repository { nameWithOwner }",
    "Issue": "id title body createdAt lastEditedAt",
}


class Queries:
    """Asks GitHub about commits, pull requests and issues, in batches that shrink if it gives up."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._size = _BATCH

    def pull_request_ids(self, commits: Sequence[str]) -> dict[str, str | None]:
        """For each commit that GitHub has: the merged pull request that brought it in, if any."""

        def fetch(batch: Sequence[str], can_shrink: bool) -> Iterator[tuple[str, str | None]]:
            owner, name = self.client.location.repository.split("/")
            aliases = {f"c{index}": commit for index, commit in enumerate(batch)}
            declared = "".join(f", ${alias}: GitObjectID!" for alias in aliases)
            asked = " ".join(f"{alias}: object(oid: ${alias}) {{ ...Wanted }}" for alias in aliases)
            query = (
                f"query Commits($owner: String!, $name: String!{declared}) "
                f"{{ repository(owner: $owner, name: $name) {{ {asked} }} }} {_fragment('Commit')}"
            )
            found = self.client.ask(query, {"owner": owner, "name": name, **aliases}, can_shrink)["repository"]
            if not found:
                raise self.client.refusal("it does not exist, or the token cannot see it")
            for alias, commit in aliases.items():
                if node := found[alias]:
                    merged = [pull for pull in self._all("Commit", node, "associatedPullRequests") if pull["merged"]]
                    merged.sort(key=lambda pull: pull["mergeCommit"] != {"oid": commit})
                    yield commit, merged[0]["id"] if merged else None

        return self._in_batches(commits, fetch)

    def pull_requests(self, ids: Sequence[str]) -> dict[str, PullRequest]:
        def fetch(batch: Sequence[str], can_shrink: bool) -> Iterator[tuple[str, PullRequest]]:
            query = (
                f"query PullRequests($ids: [ID!]!) {{ nodes(ids: $ids) {{ ...Wanted }} }} {_fragment('PullRequest')}"
            )
            for node in filter(None, self.client.ask(query, {"ids": list(batch)}, can_shrink)["nodes"]):
                yield node["id"], self._pull_request(node)

        return self._in_batches(ids, fetch)

    def issues(self, keys: Sequence[str]) -> dict[str, Issue | None]:
        """The issues by key, with None where the number is a pull request's, or nothing's."""

        def fetch(batch: Sequence[str], can_shrink: bool) -> Iterator[tuple[str, Issue | None]]:
            declared, asked, variables = [], [], dict[str, object]()
            for i, key in enumerate(batch):
                owner, name, number = key.replace("#", "/").split("/")
                variables |= {f"owner{i}": owner, f"name{i}": name, f"number{i}": int(number)}
                declared.append(f"$owner{i}: String!, $name{i}: String!, $number{i}: Int!")
                issue = f"issueOrPullRequest(number: $number{i}) {{ ...Wanted }}"
                asked.append(f"i{i}: repository(owner: $owner{i}, name: $name{i}) {{ {issue} }}")
            query = f"query Issues({', '.join(declared)}) {{ {' '.join(asked)} }} {_fragment('Issue')}"
            found = self.client.ask(query, variables, can_shrink)
            for i, key in enumerate(batch):
                node = (found[f"i{i}"] or {}).get("issueOrPullRequest")
                yield key, self._issue(key, node) if node else None

        return self._in_batches(keys, fetch)

    def _pull_request(self, node: Json) -> PullRequest:
        commits = [each["commit"] for each in self._all("PullRequest", node, "commits")]
        closes = self._all("PullRequest", node, "closingIssuesReferences")
        return PullRequest(
            repository=node["repository"]["nameWithOwner"].lower(),
            number=node["number"],
            title=node["title"],
            branch_name=node["headRefName"],
            created_at=node["createdAt"],
            merge_commit=(node["mergeCommit"] or {}).get("oid"),
            labels=tuple(label["name"] for label in self._all("PullRequest", node, "labels")),
            commits=tuple(
                ProposedCommit(
                    id=commit["oid"],
                    authored_at=commit["authoredDate"],
                    subject=commit["message"].strip().partition("\n")[0].strip(),
                    is_merge=commit["parents"]["totalCount"] > 1,
                )
                for commit in commits
            ),
            commit_count=node["commits"]["totalCount"],
            closes=tuple(f"{issue['repository']['nameWithOwner'].lower()}#{issue['number']}" for issue in closes),
        )

    def _issue(self, key: str, node: Json) -> Issue:
        return Issue(
            key=key,
            title=node["title"],
            body=node["body"],
            created_at=node["createdAt"],
            labels=tuple(label["name"] for label in self._all("Issue", node, "labels")),
            last_edited_at=node["lastEditedAt"],
            revisions=tuple(
                Revision(at=edit["editedAt"], body=None if edit["deletedAt"] else edit["diff"])
                for edit in self._all("Issue", node, "userContentEdits")
            ),
            renames=tuple(
                Rename(at=event["createdAt"], previous_title=event["previousTitle"])
                for event in self._all("Issue", node, "timelineItems")
            ),
        )

    def _all(self, kind: str, node: Json, connection: str) -> Iterator[Json]:
        """Every node of a connection, from its first page in `node` onwards."""
        query = (
            f"query Page($id: ID!, $after: String!) {{ node(id: $id) "
            f"{{ ... on {kind} {{ {_connection(kind, connection, ', after: $after')} }} }} }}"
        )
        page = node[connection]
        while page:
            yield from filter(None, page["nodes"] or ())
            if not page["pageInfo"]["hasNextPage"]:
                return
            page = self.client.ask(query, {"id": node["id"], "after": page["pageInfo"]["endCursor"]})["node"][
                connection
            ]

    def _in_batches(
        self, names: Sequence[str], fetch: Callable[[Sequence[str], bool], Iterator[tuple[str, Answer]]]
    ) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        while batch := names[: self._size]:
            try:
                answers.update(fetch(batch, len(batch) > 1))
            except TooHeavy:
                self._size = len(batch) // 2
            else:
                names = names[len(batch) :]
        self._size = min(_BATCH, 2 * self._size)
        return answers


def _fragment(kind: str) -> str:
    connections = " ".join(_connection(kind, name) for name in _CONNECTIONS[kind])
    return f"fragment Wanted on {kind} {{ {_FIELDS[kind]} {connections} }}"


def _connection(kind: str, name: str, after: str = "") -> str:
    arguments, fields = _CONNECTIONS[kind][name]
    paging = "totalCount pageInfo { hasNextPage endCursor }"
    return f"{name}(first: 100{arguments}{after}) {{ {paging} nodes {{ {fields} }} }}"


class _Answers(Record):
    format: Literal[1] = 1
    source: str = ""  # the host and repository that were asked
    is_complete: bool = True  # if something was kept from the token, it is asked for again
    commits: Mapping[str, str | None] = {}  # to the id of a pull request
    pull_requests: Mapping[str, PullRequest] = {}
    issues: Mapping[str, Issue | None] = {}


class GitHub:
    """The answers that a study keeps. The `fetch` methods ask for those that it lacks."""

    def __init__(self, folder: Path, client: Client | None) -> None:
        """With no client, it knows only what the folder holds."""
        self._folder = folder
        self._queries = Queries(client) if client else None
        self._source = f"{client.location.host}/{client.location.repository}" if client else None
        self._commits: dict[str, str | None] = {}
        self._pull_requests: dict[str, PullRequest] = {}
        self._issues: dict[str, Issue | None] = {}
        self._asked: set[str] = set()
        self._denials = 0
        self.repository = client.location.repository if client else None
        self.unknown_commits = 0  # such as those not pushed yet
        for path in sorted(folder.glob("*.json")):
            answers = _Answers.load(path)
            self._learn(answers, is_final=answers.is_complete and answers.source == self._source)
            if not client:
                self.repository = answers.source.partition("/")[2]

    @property
    def was_denied(self) -> bool:
        return self._denials > 0

    def pull_request(self, commit: str) -> PullRequest | None:
        return self._pull_requests.get(self._commits.get(commit) or "")

    def issue(self, key: str) -> Issue | None:
        return self._issues.get(key)

    def fetch_pull_requests(self, commits: Iterable[str]) -> None:
        if self._queries and (wanted := self._not_asked(commits)):
            found = self._queries.pull_request_ids(wanted)
            self.unknown_commits += len(wanted) - len(found)
            pull_requests = self._queries.pull_requests(self._not_asked(filter(None, found.values())))
            if found:
                self._keep(_Answers(commits=found, pull_requests=pull_requests), self._queries.client)

    def fetch_issues(self, keys: Iterable[str]) -> None:
        if self._queries and (wanted := self._not_asked(keys)):
            self._keep(_Answers(issues=self._queries.issues(wanted)), self._queries.client)

    def _not_asked(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name not in self._asked]

    def _keep(self, answers: _Answers, client: Client) -> None:
        answers = answers.model_copy(update={"source": self._source, "is_complete": client.denials == self._denials})
        self._denials = client.denials
        number = max((int(path.stem) for path in self._folder.glob("[0-9]*[0-9].json")), default=0) + 1
        write_durably(self._folder / f"{number:06}.json", answers.to_json())
        self._learn(answers, is_final=True)

    def _learn(self, answers: _Answers, is_final: bool) -> None:
        # A later "nothing" never replaces an earlier answer.
        self._commits |= {name: found or self._commits.get(name) for name, found in answers.commits.items()}
        self._issues |= {key: found or self._issues.get(key) for key, found in answers.issues.items()}
        self._pull_requests |= answers.pull_requests
        if is_final:
            self._asked.update(answers.commits, answers.pull_requests, answers.issues)
