"""Puts back the folders that a scenario or its test made, since worlds may write there."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from worldline.api.scenario import Scenario
from worldline.hosts.children import when_dropped
from worldline.machine import confinement, file_events, temporary
from worldline.machine.ambient import outside
from worldline.machine.files import remove_tree
from worldline.model import scratch


def claim(scenario: Scenario, folder: str | os.PathLike[str]) -> None:
    """Have each world find this folder as it is now."""
    path = os.path.realpath(folder)
    if os.path.isdir(path) and not confinement.is_beneath(path, scenario.folders):
        saved = scenario.folders[path] = tempfile.mkdtemp(dir=scratch.disk_root())
        shutil.copytree(path, saved, symlinks=True, dirs_exist_ok=True)


def put_back(scenario: Scenario) -> None:
    for path, saved in scenario.folders.items():
        if saved is None or os.path.islink(path):
            remove_tree(path)
        if saved is not None:
            _empty(path)
            shutil.copytree(saved, path, symlinks=True, dirs_exist_ok=True)


@contextmanager
def left_as_found(scenario: Scenario) -> Iterator[None]:
    try:
        yield
    finally:
        put_back(scenario)


def _empty(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, 0o700)
    for name in os.listdir(folder):
        remove_tree(os.path.join(folder, name))


class Folders:
    """The folders that one runner's worlds may write: the scenario's, and a temporary one."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        with outside():
            self.temporary = os.fspath(scratch.new_folder())
        when_dropped(self, partial(remove_tree, self.temporary))
        self._names = temporary.Names("scenario")
        self._declared: set[str] = set()  # The real folders in which a declaration changes names.

    @property
    def writable(self) -> tuple[str, ...]:
        return (self.temporary, *self._scenario.folders)

    @property
    def reachable(self) -> list[str]:
        """All that a child process needs, to declare a world, run it and put its folders back."""
        return [os.fspath(scratch.root()), *self._scenario.folders, *self._declared]

    @property
    def are_unused(self) -> bool:
        return not (self._scenario.folders or os.listdir(self.temporary))

    def files(self) -> dict[str, bytes]:
        """What is in them now, by names that leave out where the folders are."""
        with outside():
            return {
                f"{number}:{path.relative_to(folder)}": path.read_bytes()
                for number, folder in enumerate(self.writable)
                for path in sorted(Path(folder).rglob("*"))
                if path.is_file() and not path.is_symlink()
            }

    def put_back(self) -> None:
        with outside():
            _empty(self.temporary)
            put_back(self._scenario)
        self._names.rewind()

    @contextmanager
    def declaring(self) -> Iterator[None]:
        """Run the scenario function unconfined, and let worlds write the folders that it makes."""
        with temporary.redirected_to(self.temporary, self._names), file_events.recording() as seen:
            try:
                yield
            finally:
                for path in seen.made:
                    if os.path.isdir(path) and not confinement.is_beneath(path, self.writable):
                        # One that was there and empty is emptied. One that is new is removed.
                        was_there = path not in seen.changed
                        saved = os.fspath(scratch.new_folder()) if was_there else None
                        self._scenario.folders[path] = saved
        self._declared.update(map(os.path.dirname, seen.changed))

    @contextmanager
    def confining(self) -> Iterator[None]:
        file_events.listen()
        with (
            temporary.redirected_to(self.temporary, self._names),
            confinement.confining(self.writable),
        ):
            yield
