import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))  # for the scripted model and ledger

from benchmarks import features, gateway, go, layer, ledger, mining, trials
from benchmarks.setting import Setting, Skipped

ROWS = {
    "help": mining.help_page,
    "screen": mining.screen,
    "mine": mining.mine,
    "validate": mining.default_validation,
    "go": go.further_candidates,
    "trial": trials.in_bubblewrap,
    "jobs": trials.two_jobs,
    "run": trials.whole_run,
    "waiting": trials.waiting_agents,
    "docker": trials.in_docker,
    "ledger": ledger.resume_and_report,
    "services": features.services,
    "rebuilds": features.rebuilds,
    "checks": features.checks,
    "statements": features.statements,
    "review": features.review,
    "projects": features.projects,
    "citations": layer.citations,
    "gateway": gateway.first_byte,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--repo", type=Path, help="by default one is generated")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in ROWS]:
        parser.error(f"there is no row `{unknown[0]}`. The rows are {', '.join(ROWS)}.")
    if arguments.repo and not (arguments.repo.expanduser() / ".git").exists():
        parser.error(f"{arguments.repo} is not the top folder of a git repository.")
    with tempfile.TemporaryDirectory(prefix="twoarm-bench-") as folder:
        os.environ["TWOARM_CACHE"] = f"{folder}/cache"
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        setting = Setting(Path(folder), arguments.repo and arguments.repo.expanduser().resolve())
        print(f"{os.cpu_count()} cores. Times are wall time. The agents and the model are scripted.")
        for name in arguments.rows or ROWS:
            print(f"\n{name} (load {os.getloadavg()[0]:.1f})", flush=True)
            began = time.monotonic()
            try:
                for line in ROWS[name](setting):
                    print(f"  {line}", flush=True)
            except Skipped as reason:
                print(f"  Not measured: {reason}")
            print(f"  This row took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
