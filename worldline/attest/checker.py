"""The checker: it owns the scheduler, the trace and the invariants, and it holds no key.

It loads the scenario from the base revision. The candidate's code runs only in workers.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path, PurePosixPath
from typing import Any

from worldline import __version__
from worldline.api.world import ProcessSpec
from worldline.attest import claims, git, protection
from worldline.attest.remote import Crew, RemoteRunner, WorkerFailed
from worldline.attest.wire import Codec
from worldline.model.errors import InputError
from worldline.model.files import write_json
from worldline.model.interventions import Schedule, to_json
from worldline.model.verdicts import FAIL, PASS, PROVED, UNKNOWN
from worldline.run.loader import load, package_of
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule, read_schedule
from worldline.search.audit import Nondeterminism
from worldline.search.explore import Explorer, Options
from worldline.search.results import Exploration
from worldline.search.space import Space

Check = tuple[str, str, str]  # name, verdict, detail


class RemoteExplorer(Explorer):
    def __init__(self, checker: Checker, side: str, options: Options) -> None:
        super().__init__(checker.scenario, options)
        self.checker, self.side = checker, side

    def runner(self, case: str) -> Runner:
        return self.checker.runner(self.side, case)

    def elsewhere(self, worlds: list[tuple[Runner, Run]]) -> str:
        for runner, run in worlds:
            if (
                self.checker.runner(self.side, runner.case, 1).replay(run.schedule).digest
                != run.digest
            ):
                raise Nondeterminism(
                    run.schedule, "it runs differently under another hash seed", None
                )
        return "fresh workers"


class Checker:
    def __init__(self, request: dict[str, Any], scratch: Path, cleanup: ExitStack) -> None:
        self.request, self.cleanup = request, cleanup
        given = request["schedule"]
        self.schedule = None if given is None else parse_schedule(given, "--schedule")
        repository = git.Repository()
        self.commit, self.base = (
            repository.commit(request["commit"]),
            repository.commit(request["base"]),
        )
        self.descends = self.commit != self.base and repository.is_ancestor(self.base, self.commit)
        self.trees = {"base": repository.tree(self.base), "candidate": repository.tree(self.commit)}
        self.roots = {side: scratch / side for side in self.trees}
        self.digests = {
            side: repository.digest(self.trees[side], self.roots[side]) for side in self.trees
        }
        self.changed = git.changed(self.trees["base"], self.trees["candidate"])
        self.folder, self.function = self._locate(repository.root, request["scenario"])
        sys.path[:0] = [str(self.roots["base"]), str(self.roots["base"] / "src")]
        self.scenario = load(str(self.roots["base"] / self.folder) + self.function)
        self.package = package_of(self.scenario)
        self.plans = {case: self.scenario.build(case, {}) for case in self.scenario.cases}
        self._find_roles()
        self._crews: dict[tuple[str, int], Crew] = {}
        self.search: Exploration | None = None

    def _locate(self, top: Path, spec: str) -> tuple[str, str]:
        where, colon, function = spec.rpartition(":")
        if not colon or not function.isidentifier():
            where, colon, function = spec, "", ""
        folder = PurePosixPath(os.path.relpath(os.path.abspath(where), top))
        folder = folder.parent if folder.name == "scenario.py" else folder
        if self.trees["base"].get(str(folder / "scenario.py"), ("",))[0] not in git.REGULAR:
            raise InputError(
                f"the base revision has no {folder}/scenario.py. Attesting needs a scenario folder,"
                " committed on the base, with its roles in a file of their own."
            )
        return str(folder), colon + function

    def _find_roles(self) -> None:
        roles = (role for plan in self.plans.values() for role in plan.roles.values())
        owners = [
            x for r in roles for x in ([r.main] if isinstance(r, ProcessSpec) else type(r).__mro__)
        ]
        modules = [sys.modules.get(getattr(owner, "__module__", "")) for owner in owners]
        files = {Path(f): m for m in modules if (f := getattr(m, "__file__", None))}
        root = self.roots["base"]
        role_files = {
            f
            for f in files
            if f.is_relative_to(root) and f.stem not in protection.PROTECTED_MODULES
        }
        self.judging = protection.judging_files(root, self.folder, role_files)
        self.editable = {Codec.module_name(files[f].__name__) for f in role_files}  # type: ignore[union-attr]

    def runner(self, side: str, case: str, hash_seed: int = 0) -> Runner:
        if (side, hash_seed) not in self._crews:
            function = str(self.scenario.spec).rpartition(":")[2]
            spec = f"{self.roots[side] / self.folder / 'scenario.py'}:{function}"
            crew = Crew(
                self.roots[side],
                spec,
                self.package,
                self.request["isolation"],
                self.request["timeout"],
                hash_seed,
            )
            self._crews[side, hash_seed] = self.cleanup.enter_context(closing(crew))
        return RemoteRunner(self.scenario, case, self._crews[side, hash_seed], self.editable)

    def _explore(self, side: str) -> Exploration:
        # The candidate's own tree picks the seed, so no repair can be fitted to one sample.
        seed = int(self.digests[side][:15], 16)
        return RemoteExplorer(
            self, side, Options(seed=seed, branches=self.request["branches"])
        ).explore()

    def _fails_on_base(self, schedule: Schedule) -> bool:
        """In workers too, which shows that the invariants can fail through them."""
        runs = (self.runner("base", case).replay(schedule) for case in self.scenario.cases)
        return any(run.verdict == FAIL and Space(run.plan).admits(run.struck) for run in runs)

    def _passes(self, name: str, schedules: Sequence[Schedule], detail: str) -> Check:
        for case in self.scenario.cases:
            runner = self.runner("candidate", case)
            for schedule in schedules:
                run = runner.replay(schedule)
                if run.verdict != PASS:
                    first = next(c for c in run.conclusions if c.verdict.name == run.verdict)
                    return (
                        name,
                        run.verdict,
                        f"in case {case}, {first.invariant} is {run.verdict}."
                        f" {first.verdict.reason}".strip(),
                    )
        return name, PASS, detail

    def checks(self) -> Iterator[Check]:
        yield (
            ("descends_from_base", PASS, "")
            if self.descends
            else ("descends_from_base", FAIL, "the commit is not a descendant of the base")
        )
        struck = protection.violations(
            self.changed, self.trees["base"], self.trees["candidate"], self.judging, self.folder
        )
        yield (
            ("protected_paths", FAIL, f"it changes {', '.join(struck[:20])}")
            if struck
            else ("protected_paths", PASS, "")
        )
        yield self._passes("baseline", [()], "")
        yield self._failing_schedule()
        yield self._regressions()
        self.search = result = self._explore("candidate")
        if result.failures:
            failure = result.failures[0]
            faults = "; ".join(hit.phrase() for hit in failure._run.applied) or failure.reason
            yield (
                claims.SEARCH,
                FAIL,
                f"in case {failure.case}, {failure.invariant} fails under: {faults}",
            )
        elif result.verdict != PASS or result.never_held:
            doubts = [entry["reason"] for entry in result.unknown] + [
                f"{name} never held" for name in result.never_held
            ]
            yield claims.SEARCH, UNKNOWN, "; ".join(doubts) or result.stop_reason
        else:
            yield claims.SEARCH, PASS, f"{result.evidence} in {result.branches:,} branches"

    def _failing_schedule(self) -> Check:
        schedule = self.schedule
        if schedule is None:
            schedule = next(
                (failure._run.applied for failure in self._explore("base").failures), None
            )
        if schedule is None or not self._fails_on_base(schedule):
            return (
                "failing_schedule",
                FAIL,
                "there is none that fails on the base, within its fault space",
            )
        return self._passes("failing_schedule", [schedule], json.dumps(to_json(schedule)))

    def _regressions(self) -> Check:
        folder = PurePosixPath(self.folder, "regressions")
        paths = [
            p
            for p in self.trees["candidate"]
            if PurePosixPath(p).parent == folder and p.endswith(".json")
        ]
        try:
            schedules = {path: read_schedule(self.roots["candidate"] / path) for path in paths}
        except InputError as error:
            return "regression", FAIL, str(error).replace(f"{self.roots['candidate']}/", "")
        added = [
            path
            for path in paths
            if path not in self.trees["base"] and self._fails_on_base(schedules[path])
        ]
        if not added:
            return "regression", FAIL, f"it adds no schedule under {folder}/ that fails on the base"
        return self._passes("regression", list(schedules.values()), ", ".join(added))

    def claim(self) -> dict[str, Any]:
        started, checks = int(time.time()), []
        try:
            for check in self.checks():
                checks.append(check)
                if check[1] != PASS:
                    break
        except WorkerFailed as failure:
            checks.append(("workers", UNKNOWN, str(failure)))
        search = self.search
        assumed = [text for plan in self.plans.values() for text in plan.assumptions]
        assumed += search.assumptions if search else []
        return {
            "version": claims.VERSION,
            "claim": claims.REPAIR,
            "verdict": checks[-1][1],
            "scenario": self.folder + self.function,
            "subject": {"commit": self.commit, "tree": self.digests["candidate"]},
            "base": self.base,
            "changed": self.changed,
            "checks": [
                {"name": n, "verdict": v, "detail": d.replace(str(self.roots["base"].parent), "")}
                for n, v, d in checks
            ],
            "basis": (
                None
                if checks[-1][1] != PASS or search is None
                else "proof"
                if search.evidence == PROVED
                else "sample"
            ),
            "bounds": {
                "branches": search.branches if search else 0,
                "cases": {case: Space(plan).bounds() for case, plan in self.plans.items()},
            },
            "assumptions": [
                f"worldline {__version__}",
                claims.DETERMINISM,
                *dict.fromkeys(assumed),
            ],
            "search_digest": search and search.digest,
            "isolation": self.request["isolation"],
            "time": started,
        }


def main() -> None:
    request, answer = json.load(sys.stdin), sys.argv[1]
    try:
        with tempfile.TemporaryDirectory(prefix="worldline-") as scratch, ExitStack() as cleanup:
            claim = Checker(request, Path(scratch).resolve(), cleanup).claim()
    except InputError as error:
        claim = {"error": str(error)}
    write_json(answer, claim)  # Only now, when no worker is left.
