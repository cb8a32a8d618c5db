"""A snapshot of a life: its processes and its files. A fork of the supervisor holds the rest."""

from __future__ import annotations

import os

from worldline.hosts.native.disk import MAX_MAPPED_FILES
from worldline.hosts.native.frozen import FrozenProcess
from worldline.hosts.native.saved_files import SavedFiles
from worldline.hosts.native.tasks import Process, Tree

_NO_PROCESS = (1 << 31) - 1  # Above any real id.


def can_take(tree: Tree) -> bool:
    """Whether each thread waits in a system call, and all that the processes use can be copied."""
    living, disk = tree.living(), tree.disk
    return (
        bool(living)
        and not (tree.machine.is_halted or tree.machine.ready or disk.has_used_shared)
        and len(disk.mapped) <= MAX_MAPPED_FILES
        and all(map(_is_at_rest, living))
        and len({process.threads[0].memory for process in living}) == len(living)  # No vfork.
    )


def _is_at_rest(process: Process) -> bool:
    has_leader = process.threads[0].tracee.pid == process.real_pid
    return has_leader and all(t.tracee.is_in_handler and not t.raised for t in process.threads)


class Snapshot:
    def __init__(self, tree: Tree, earlier: Snapshot | None) -> None:
        """It lasts until each process that has it calls `let_go`, or ends. The life can go on."""
        self._tree, living = tree, tree.living()
        folders = [f"/proc/{process.real_pid}" for process in living]
        links = [f"{folder}/fd/{name}" for folder in folders for name in os.listdir(f"{folder}/fd")]
        links += [f"{folder}/cwd" for folder in folders]
        self._files: SavedFiles = SavedFiles(tree.disk, links, earlier._files if earlier else None)
        os.mkfifo(pipe := f"{tree.disk.root}-pipe")
        self._pipe = open(pipe, "r+b", buffering=0)  # noqa: SIM115
        try:
            self._processes = [FrozenProcess(process, pipe) for process in living]
        finally:
            os.unlink(pipe)
        self.size_bytes = self._files.size_bytes + sum(p.size_bytes for p in self._processes)

    def let_go(self) -> None:
        self._pipe.close()

    def let_go_of_locks(self) -> None:
        for process in self._processes:
            process.let_go_of_locks()

    def put_files_back(self) -> None:
        self._files.put_back()

    def thaw(self) -> None:
        """Copy its processes. Do it in a new fork of the supervisor, once the files are back."""
        self.let_go()
        for process in self._tree.processes.values():
            process.real_pid = _NO_PROCESS  # It stays so for one that has ended.
        for frozen in self._processes:
            frozen.thaw()
