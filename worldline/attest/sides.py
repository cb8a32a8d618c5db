"""Write out the base and the candidate from git, and make the runners for each."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from worldline.api.world import ProcessSpec
from worldline.attest import (
    claims,
    git,
    globs,
    programs,
    protection,
    sandbox,
)
from worldline.attest.codec import relative_name
from worldline.attest.remote import Crew, RemoteRunner, WorkerFailed
from worldline.model.errors import InputError
from worldline.model.verdicts import FAIL
from worldline.run.loader import load, package_of
from worldline.run.runner import Runner


class Sides:
    def __init__(self, request: dict[str, Any], scratch: Path, cleanup: ExitStack) -> None:
        self.request, self.cleanup = request, cleanup
        repository = git.Repository()
        self.commit, self.base = (
            repository.commit(request["commit"]),
            repository.commit(request["base"]),
        )
        self.descends = self.commit != self.base and repository.is_ancestor(self.base, self.commit)
        if not self.descends and self.commit != self.base and repository.is_shallow():
            raise InputError(
                "this clone is shallow, and does not show that the commit descends from the base. "
                "Run `git fetch --unshallow`."
            )
        self.trees = {"base": repository.tree(self.base), "candidate": repository.tree(self.commit)}
        self.roots = {side: scratch / side for side in self.trees}
        self.digests = {
            side: repository.digest(self.trees[side], self.roots[side]) for side in self.trees
        }
        self.changed = git.changed(self.trees["base"], self.trees["candidate"])
        self.entry, self.function = self._locate(repository.root, request["scenario"])
        self.folder = str(PurePosixPath(self.entry).parent)
        self.import_roots = [*dict.fromkeys((*request["import_roots"], ".", "src"))]
        sys.path[:0] = [str(self.roots["base"] / root) for root in self.import_roots]
        self.scenario = load(str(self.roots["base"] / self.entry) + self.function)
        self.trusted = {case: Runner(self.scenario, case) for case in self.scenario.cases}
        self.name = claims.scenario_name(self.entry)
        self.package = package_of(self.scenario)
        self.plans = {case: self.scenario.build(case, {}) for case in self.scenario.cases}
        self._find_roles()
        self.has_programs, self.working_copy = (
            programs.has_programs(self.plans.values()),
            repository.root,
        )
        if self.has_programs and request["insists"]:
            raise InputError(
                "a command or a real server runs in no sandbox. Use --isolation process or auto."
            )
        self._runners: list[Runner] = []
        self._crews: dict[tuple[str, int], Crew] = {}

    def _locate(self, top: Path, spec: str) -> tuple[str, str]:
        where, colon, function = spec.replace(".py::", ".py:").rpartition(":")
        if not colon or not function.isidentifier():
            where, colon, function = spec, "", ""
        entry = PurePosixPath(os.path.relpath(os.path.abspath(where), top))
        entry = entry if entry.suffix == ".py" else entry / "scenario.py"
        if self.trees["base"].get(str(entry), ("",))[0] not in git.REGULAR:
            raise InputError(
                f"the base revision has no {entry}. Commit the scenario on the base first, with"
                " its roles in a file of their own."
            )
        return str(entry), colon + function

    def _find_roles(self) -> None:
        roles = (role for plan in self.plans.values() for role in plan.roles.values())
        owners = [
            x for r in roles for x in ([r.main] if isinstance(r, ProcessSpec) else type(r).__mro__)
        ]
        modules = [sys.modules.get(getattr(owner, "__module__", "")) for owner in owners]
        files = {Path(f): m for m in modules if (f := getattr(m, "__file__", None))}
        root = self.roots["base"]
        own = protection.own_files(self.entry)
        role_files = {f for f in files if f.is_relative_to(root)} - {root / file for file in own}
        judging = protection.judging_files(root, self.entry, self.import_roots, role_files)
        opened = globs.matching(judging - {*own}, self.request["under_test"])
        self.judging, self.under_test = judging - {*opened}, sorted({*opened} & {*self.changed})
        self.editable = {relative_name(files[f].__name__) for f in role_files}  # type: ignore[union-attr]
        if self.under_test:  # A role's arguments may come from it, so each worker declares its own.
            self.editable = set()

    def _opened(self) -> set[Path]:
        """Return the user's files that commands have read."""
        return {Path(file) for runner in self._runners for file in runner.command_files()}

    def _spec(self, tree: Path) -> str:
        return f"{tree / self.entry}:{str(self.scenario.spec).rpartition(':')[2]}"

    def _start(self, side: str, hash_seed: int, code: str) -> sandbox.Start:
        level = self.request["isolation"]
        return sandbox.start(level, self.roots[side], self.import_roots, hash_seed, code)

    def runner(self, side: str, case: str, hash_seed: int = 0) -> Runner:
        if (side, hash_seed) not in self._crews:
            crew = Crew(
                self.roots[side],
                self._spec(self.roots[side]),
                self.package,
                self.request["timeout"],
                partial(self._start, side, hash_seed),
            )
            self._crews[side, hash_seed] = self.cleanup.enter_context(closing(crew))
        crew = self._crews[side, hash_seed]
        runner = RemoteRunner(self.scenario, case, crew, self.editable, self.roots["base"])
        runner.launchers = crew.launchers
        self._runners.append(runner)
        return runner

    def _fails_as_it_stands(self, root: Path) -> bool:
        """Whether a tree's baseline fails in new workers, which read its files again."""
        side = next(side for side in self.roots if self.roots[side] == root)
        kept, self._crews = self._crews, {}
        try:
            runs = (self.runner(side, case).replay(()) for case in self.scenario.cases)
            return any(run.verdict == FAIL for run in runs)
        except WorkerFailed:  # The assertion ran as its module was imported.
            return True
        finally:
            for crew in self._crews.values():
                crew.close()
            self._crews = kept
