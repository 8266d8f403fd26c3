"""A stand-in for GitHub's GraphQL API, on loopback. It serves two nodes a page, so that every connection pages."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

TOKEN = "token-for-the-stand-in"
REPOSITORY = "acme/calc"
_PAGE = 2


class GitHubServer:
    def __init__(self):
        self.nodes = {}  # by id; a list is a connection
        self.faults = []  # (status, headers, body) or None, used up one for each request
        self.largest_batch = 100
        self.unknown_commits = set()
        self.exchanges = []
        self._pulls_by_commit = {}
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                status, headers, body = outer._respond(self.path, self.headers["authorization"], request)
                outer.exchanges.append((request, status, body))
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}/{REPOSITORY}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def issue(self, number, title, body, created="2025-01-01T00:00:00Z", labels=(), edits=(), renames=()):
        """`edits` are (moment, whole text), oldest first, beginning with the original."""
        self.nodes[f"I{number}"] = {
            "id": f"I{number}",
            "title": title,
            "body": body,
            "createdAt": created,
            "lastEditedAt": edits[-1][0] if edits else None,
            "labels": [{"name": name} for name in labels],
            "userContentEdits": [
                {"editedAt": at, "deletedAt": None if text else at, "diff": text} for at, text in reversed(edits)
            ],
            "timelineItems": [{"createdAt": at, "previousTitle": old} for at, old in renames],
        }

    def pull_request(self, repo, number, title, proposed, landed, closes=(), labels=(), created=None):
        """`proposed` are the branch's commits, and `landed` those that it became."""
        rows = [repo.git("show", "-s", "--format=%aI%n%P%n%B", each).split("\n", 2) for each in proposed]
        self.nodes[f"P{number}"] = {
            "id": f"P{number}",
            "number": number,
            "title": title,
            "headRefName": "topic",
            "createdAt": created or repo.date.isoformat(),
            "mergeCommit": {"oid": landed[-1]},
            "repository": {"nameWithOwner": "Acme/Calc"},
            "labels": [{"name": name} for name in labels],
            "commits": [
                {
                    "commit": {
                        "oid": oid,
                        "authoredDate": at,
                        "message": text,
                        "parents": {"totalCount": len(up.split())},
                    }
                }
                for oid, (at, up, text) in zip(proposed, rows, strict=True)
            ],
            "closingIssuesReferences": [{"number": n, "repository": {"nameWithOwner": "Acme/Calc"}} for n in closes],
        }
        for commit in landed:
            merged = {"id": f"P{number}", "merged": True, "mergeCommit": {"oid": landed[-1]}}
            self._pulls_by_commit[commit] = [*[{"id": "P0", "merged": False, "mergeCommit": None}] * _PAGE, merged]

    def _respond(self, path, authorization, request):
        if (path, authorization) != ("/api/graphql", f"Bearer {TOKEN}"):
            return 401, {}, {"message": f"Bad credentials: {authorization}"}
        if self.faults and (fault := self.faults.pop(0)):
            return fault
        query, given, errors = request["query"], request["variables"], []
        match re.match(r"query (\w+)", query)[1]:
            case "Commits":
                commits = {alias: oid for alias, oid in given.items() if alias not in ("owner", "name")}
                if len(commits) > self.largest_batch:
                    return 502, {}, "Bad gateway"
                data = {"repository": {alias: self._commit(oid) for alias, oid in commits.items()}}
                if f"{given['owner']}/{given['name']}" != REPOSITORY:
                    data, errors = {"repository": None}, [{"type": "NOT_FOUND", "message": "Could not resolve"}]
            case "PullRequests":
                data = {"nodes": [self._first_pages(name) for name in given["ids"]]}
            case "Issues":
                numbers = [given[f"number{index}"] for index in range(len(given) // 3)]
                found = [{} if f"P{n}" in self.nodes else self._first_pages(f"I{n}") for n in numbers]
                data = {f"i{index}": {"issueOrPullRequest": node} for index, node in enumerate(found)}
                errors = [{"type": "NOT_FOUND", "message": "Could not resolve"}] * found.count(None)
            case "Page":
                name = re.search(r"(\w+)\(first: 100", query)[1]
                data = {"node": {name: _page(self.nodes[given["id"]][name], int(given["after"]))}}
        return 200, {}, {"data": data, **({"errors": errors} if errors else {})}

    def _commit(self, oid):
        if oid in self.unknown_commits:
            return None
        self.nodes[oid] = {"id": oid, "associatedPullRequests": self._pulls_by_commit.get(oid, [])}
        return self._first_pages(oid)

    def _first_pages(self, name):
        node = self.nodes.get(name)
        return node and {key: _page(value, 0) if isinstance(value, list) else value for key, value in node.items()}


def _page(nodes, start):
    end = start + _PAGE
    paging = {"hasNextPage": end < len(nodes), "endCursor": str(end) if nodes else None}
    return {"totalCount": len(nodes), "pageInfo": paging, "nodes": nodes[start:end]}
