"""Where tasks run: here, on local processes, or on a Dask cluster. The outcomes are the same."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from worldline.api.scenario import Scenario
from worldline.model.errors import InputError, summary
from worldline.model.interventions import Intervention
from worldline.runner import Runner
from worldline.search import portable
from worldline.search.probe import Prober
from worldline.search.tasks import Outcome, Task, pack, unpack

MAX_DEATHS = 5
Pending = Callable[[], Iterable[Outcome]]


class WorkersDie(Exception):
    """The same tasks keep killing their workers."""


class Pool(Protocol):
    def submit(self, prober: Prober, tasks: Sequence[Task]) -> Pending: ...
    def close(self) -> None: ...


class Here:
    def submit(self, prober: Prober, tasks: Sequence[Task]) -> Pending:
        return lambda: map(prober.probe, tasks)  # Lazy: what follows a failure never runs.

    def close(self) -> None:
        pass


_scenarios: dict[bytes, Scenario] = {}
_probers = threading.local()
_lock = threading.Lock()


def _work(scenario: bytes, case: str, budget: int | None, packed: bytes) -> bytes:
    """Runs in a worker. Each thread keeps its own snapshots from one call to the next."""
    key = (scenario, case, budget)
    if getattr(_probers, "key", None) != key:
        with _lock:
            if scenario not in _scenarios:
                _scenarios.clear()
                _scenarios[scenario] = portable.receive(scenario)
            _probers.prober, _probers.key = Prober(Runner(_scenarios[scenario], case, budget)), key
    tasks = [Task(tuple(map(Intervention._make, t[0])), *t[1:]) for t in unpack(packed)]
    return pack(_probers.prober.probe_all(tasks))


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
    """Forked, so that a script with no `__main__` guard works too."""

    def __init__(self, scenario: Scenario, workers: int) -> None:
        self.workers = workers
        _scenarios[b""] = scenario
        _probers.key = None
        self._executor = self._start()

    def _start(self) -> Any:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(self.workers, multiprocessing.get_context("fork"), _start_worker)

    def submit(self, prober: Prober, tasks: Sequence[Task]) -> Pending:
        from concurrent.futures import BrokenExecutor, Future

        arguments = (b"", prober.runner.case, prober.runner.budget, pack(tasks))

        def send() -> tuple[Any, Future[bytes]]:
            try:
                return self._executor, self._executor.submit(_work, *arguments)
            except BrokenExecutor as error:
                failed: Future[bytes] = Future()
                failed.set_exception(error)
                return self._executor, failed

        first = send()

        def wait() -> Iterable[Outcome]:
            executor, future = first
            for _ in range(MAX_DEATHS):
                try:
                    return _outcomes(future.result())
                except BrokenExecutor:
                    if executor is self._executor:
                        self.close()
                        self._executor = self._start()
                    executor, future = send()
            raise WorkersDie(f"a worker died {MAX_DEATHS} times on the same worlds")

        return wait

    def close(self) -> None:
        for process in list((self._executor._processes or {}).values()):
            process.kill()  # It may be deep in a world that nobody needs now.
        self._executor.shutdown(cancel_futures=True)


class Cluster:
    """Dask reruns the tasks of a worker that dies."""

    def __init__(self, scenario: Scenario, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "--cluster needs Dask. Install Worldline with its [cluster] extra."
            ) from None
        self._scenario = portable.export(scenario, with_sources=True)
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({summary(error)}). Check the address."
            ) from None

    def submit(self, prober: Prober, tasks: Sequence[Task]) -> Pending:
        from distributed import KilledWorker

        runner = prober.runner
        future = self._client.submit(
            _work, self._scenario, runner.case, runner.budget, pack(tasks), pure=False
        )

        def wait() -> Iterable[Outcome]:
            try:
                return _outcomes(future.result())
            except KilledWorker:
                raise WorkersDie("workers keep dying on the same worlds") from None

        return wait

    def close(self) -> None:
        self._client.close()
