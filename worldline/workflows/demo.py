"""`worldline demo`: show every stage by running the real commands in a new git repository."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from worldline.attest.sandbox import CLI_CODE, python
from worldline.model.errors import InputError
from worldline.model.scratch import disk_root
from worldline.run.loader import bundled_folder, load
from worldline.search.explore import Explorer, Options

POLICY = """\
version = 1
scenarios = ["port_alert"]
base = "protected"
evidence = ["ATTESTED"]
bases = ["proof"]
min_budget = 2
max_age_seconds = 7200
max_checkpoint_age_seconds = 7200
protected = ["port_alert/invariants.py", "port_alert/scenario.py"]
"""
RANDOM_SEEDS = 9
KEPT = ("repository", "bundle.wlb", "public.pem", "policy.toml")
_GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Worldline demo" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "demo@worldline.invalid" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_DATE": "2026-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")},
}


class Demo:
    def __init__(self, folder: Path, screen: int) -> None:
        self.folder, self.screen = folder, screen
        self.repository = folder / "repository"
        self.environment = {
            k: v for k, v in os.environ.items() if not k.startswith("GIT_")
        } | _GIT_SETTINGS
        self.steps: list[dict[str, Any]] = []

    def say(self, text: str) -> None:
        os.write(self.screen, f"{text}\n".encode())

    def git(self, *arguments: str) -> None:
        subprocess.run(
            ["git", *arguments],
            cwd=self.repository,
            env=self.environment,
            check=True,
            capture_output=True,
        )

    def commit(self, message: str, tag: str) -> None:
        self.git("add", "-A")
        self.git("commit", "-m", message)
        self.git("tag", tag)

    def run(self, command: str, expected: int) -> None:
        self.say(f"\n$ worldline {command}")
        words = [*python(CLI_CODE), *shlex.split(command)]
        code = subprocess.run(
            words, cwd=self.repository, env=self.environment, stdout=self.screen, check=False
        ).returncode
        self.steps.append({"command": command, "exit": code})
        if code != expected:
            raise InputError(
                f"the demo expected exit {expected} from that command, and got {code}."
            )

    def compare_with_random(self, name: str) -> None:
        searches = (
            Explorer(load(name), Options(strategy="random", seed=seed, audit=False)).explore()
            for seed in range(RANDOM_SEEDS)
        )
        firsts = sorted(each.branches_to_first_failure or each.branches for each in searches)
        self.say(
            f"\nWith no genome, random search needs a median of {firsts[RANDOM_SEEDS // 2]}"
            f" branches to find it, over {RANDOM_SEEDS} seeds: from {firsts[0]} to {firsts[-1]}."
        )

    def repair(self, roles: str, message: str, tag: str, bundle: str, expected: int) -> None:
        scenario = self.repository / "port_alert"
        self.git("checkout", "-B", "main", "protected")
        (scenario / "roles.py").write_text(roles, encoding="utf-8")
        (scenario / "regressions").mkdir(exist_ok=True)
        shutil.copy(
            self.repository / ".worldline/port_alert/schedule.json",
            scenario / "regressions/late_correction.json",
        )
        self.commit(message, tag)
        schedule = "--schedule .worldline/port_alert/schedule.json"
        self.run(
            f"attest port_alert --base protected --commit {tag} {schedule} --key ../private.pem"
            f" --bundle ../{bundle} --branches 300",
            expected,
        )
        self.authorize(bundle, tag, expected)

    def authorize(
        self, bundle: str, commit: str, expected: int, policy: str = "policy.toml"
    ) -> None:
        self.run(
            f"authorize ../{bundle} --key ../public.pem --policy ../{policy} --commit {commit}",
            expected,
        )

    def tell(self) -> None:
        source = bundled_folder("scenarios") / "port_alert"
        shutil.copytree(
            source, self.repository / "port_alert", ignore=shutil.ignore_patterns("__pycache__")
        )
        (self.repository / ".gitignore").write_text(".worldline/\n__pycache__/\n")
        (self.folder / "policy.toml").write_text(POLICY)
        self.git("init", "-b", "main")
        self.commit("Add the port alert scenario", "protected")
        roles, repaired = (
            (source / name).read_text(encoding="utf-8") for name in ("roles.py", "repaired.py")
        )

        self.say(
            "This runs in a new git repository. Its two repairs are prepared patches: no agent"
            " writes them."
        )
        self.say("\n== 1. Find a failure, shrink it and explain it")
        self.run("explore port_alert", 1)
        self.say("\n== 2. Carry its mechanism to another domain")
        self.run("transfer genome.json convoy_lostlink", 1)
        self.compare_with_random("convoy_lostlink")
        self.say("\nIts immune twin has the same messages and faults, and a rule that is safe:")
        self.run("transfer genome.json convoy_lostlink:fixed", 0)
        self.say(
            "\n== 3. A cheating repair: wait one second longer, which passes the known schedule"
        )
        self.run("keygen ../private.pem ../public.pem", 0)
        self.repair(
            roles.replace("after=self.window", "after=self.window + 1"),
            "Wait a little longer",
            "cheat",
            "cheat.wlb",
            1,
        )
        self.say("\n== 4. An honest repair: wait for the patrol")
        officer = "@dataclass\nclass Officer"
        self.repair(
            roles.partition(officer)[0] + officer + repaired.partition(officer)[2],
            "Wait for the patrol",
            "repaired",
            "bundle.wlb",
            0,
        )
        self.say("\n== 5. That evidence is for that commit only")
        (self.repository / "NOTES.md").write_text("One more change.\n")
        self.commit("Add notes", "next")
        self.authorize("bundle.wlb", "next", 1)
        self.say("\n== 6. And not for ever: here, under a policy that allows one second")
        (self.folder / "strict.toml").write_text(
            POLICY.replace("max_age_seconds = 7200", "max_age_seconds = 1")
        )
        time.sleep(1)
        self.authorize("bundle.wlb", "repaired", 1, "strict.toml")


def tell(out: str | None, screen: int) -> list[dict[str, Any]]:
    """Run the demo, printing to the file descriptor `screen`. Return each command's exit code."""
    if out is not None and (taken := [name for name in KEPT if os.path.lexists(Path(out, name))]):
        raise InputError(f"{out} already holds {taken[0]}. Give --out an empty folder.")
    if shutil.which("git") is None:
        raise InputError("the demo needs git on the PATH. Install it.")
    with tempfile.TemporaryDirectory(dir=disk_root()) as folder:
        demo = Demo(Path(folder), screen)
        demo.tell()
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)
            for name in KEPT:
                shutil.move(Path(folder, name), Path(out, name))
            demo.say(f"\nKept in {out}: {', '.join(KEPT)}. The private key is gone.")
    return demo.steps
