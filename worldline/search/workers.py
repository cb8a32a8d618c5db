"""Run tasks in this process, on local processes or on a Dask cluster, with the same outcomes."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from worldline.api.scenario import Scenario
from worldline.hosts.children import ProcessDied
from worldline.model.errors import InputError, summary
from worldline.model.interventions import schedule_from
from worldline.run.runner import Runner
from worldline.search import portable
from worldline.search.executor import Executor
from worldline.search.tasks import Outcome, Task, pack, unpack

MAX_DEATHS = 5
Pending = Callable[[], Iterable[Outcome]]


class Pool(Protocol):
    def submit(self, executor: Executor, tasks: Sequence[Task]) -> Pending: ...
    def close(self) -> None: ...


class Here:
    def submit(self, executor: Executor, tasks: Sequence[Task]) -> Pending:
        return lambda: map(executor.execute, tasks)  # Lazy, so nothing runs after a failure.

    def close(self) -> None:
        pass


_scenarios: dict[bytes, Scenario] = {}
_executors: dict[tuple[bytes, str, int | None], Executor] = {}
_references: dict[str, dict[str, Any]] = {}  # By case. Local workers inherit them.
_lock = threading.Lock()  # A worker's threads share the user's globals, so they take turns.


def _work(scenario: bytes, case: str, budget: int | None, packed: bytes) -> bytes:
    """Run a batch of tasks in a worker, which keeps its snapshots from one call to the next."""
    key = (scenario, case, budget)
    tasks = [Task(schedule_from(schedule), *rest) for schedule, *rest in unpack(packed)]
    with _lock:
        if key not in _executors:
            if scenario not in _scenarios:
                _scenarios.clear()
                _scenarios[scenario] = portable.receive(scenario)
            runner = Runner(_scenarios[scenario], case, budget)
            runner.references = _references.get(case, {}) if not scenario else {}
            for last in (each for (sent, *_), each in _executors.items() if sent == scenario):
                runner.share_programs(last.runner)
            _executors.clear()
            _executors[key] = Executor(runner)
        return pack(_executors[key].execute_all(tasks))


def _outcomes(packed: bytes) -> Iterable[Outcome]:
    return map(Outcome._make, unpack(packed))


def _start_worker() -> None:
    import multiprocessing

    def leave_with_parent() -> None:
        parent = multiprocessing.parent_process()
        if parent is not None:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()


class Processes:
    """A pool of local workers. They are forked, so a script needs no `__main__` guard."""

    def __init__(self, runners: Sequence[Runner], workers: int) -> None:
        """It takes the searching process's runner of each case."""
        self.workers = workers
        _scenarios[b""] = runners[0].scenario
        _references.clear()
        _references.update({runner.case: runner.references for runner in runners})
        _executors.clear()
        self._pool = self._start()

    def _start(self) -> Any:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(self.workers, multiprocessing.get_context("fork"), _start_worker)

    def submit(self, executor: Executor, tasks: Sequence[Task]) -> Pending:
        from concurrent.futures import BrokenExecutor, Future

        arguments = (b"", executor.runner.case, executor.runner.budget, pack(tasks))

        def send() -> tuple[Any, Future[bytes]]:
            try:
                return self._pool, self._pool.submit(_work, *arguments)
            except BrokenExecutor as error:
                failed: Future[bytes] = Future()
                failed.set_exception(error)
                return self._pool, failed

        first = send()

        def wait() -> Iterable[Outcome]:
            pool, future = first
            for _ in range(MAX_DEATHS):
                try:
                    return _outcomes(future.result())
                except BrokenExecutor:
                    if pool is self._pool:
                        self.close()
                        self._pool = self._start()
                    pool, future = send()
            raise ProcessDied(f"a worker died {MAX_DEATHS} times on the same worlds")

        return wait

    def close(self) -> None:
        for process in list((self._pool._processes or {}).values()):
            process.kill()  # It may be deep in a world that nobody needs now.
        self._pool.shutdown(cancel_futures=True)


class Cluster:
    """A pool of Dask workers. Dask reruns the tasks of a worker that dies."""

    def __init__(self, runners: Sequence[Runner], address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "--cluster needs Dask. Install Worldline with its [cluster] extra."
            ) from None
        has_programs = any(runner.programs() for runner in runners)
        scenario = portable.export_with_files(runners[0].scenario, has_programs)
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({summary(error)}). Check the address."
            ) from None
        self._scenario = self._client.submit(bytes, scenario, pure=False)  # It is sent only once.

    def submit(self, executor: Executor, tasks: Sequence[Task]) -> Pending:
        from distributed import KilledWorker

        runner = executor.runner
        future = self._client.submit(
            _work, self._scenario, runner.case, runner.budget, pack(tasks), pure=False
        )

        def wait() -> Iterable[Outcome]:
            try:
                return _outcomes(future.result())
            except KilledWorker:
                raise ProcessDied("workers keep dying on the same worlds") from None

        return wait

    def close(self) -> None:
        self._client.close()
