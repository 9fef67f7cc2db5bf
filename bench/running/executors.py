"""Where jobs go: to sandboxes on this machine, or to the workers of a Dask cluster."""

import queue
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any, Protocol

from bench.errors import InputError, describe
from bench.pipeline.jobs import Job, Progress
from bench.running.messages import Conditions, JobResult
from bench.running.sandbox_pool import SECONDS_BETWEEN_RUNS, SandboxLease, close_idle

IDLE_SECONDS = 5  # a worker closes a sandbox that has had no job for so long
CONNECT_SECONDS = 10


class Executor(Protocol):
    def slots(self) -> int:
        """Return how many jobs it can work on at once."""

    def submit(self, job: Job, progress: Progress, done: Callable[[Any], None]) -> None:
        """Start a job; `done` gets its future, on any thread."""

    def result(self, future: Any) -> JobResult: ...

    def close(self) -> None: ...


class LocalWorkers:
    """Runs so many jobs at once on this machine. Each has a sandbox, and a thread to watch it."""

    def __init__(self, conditions: Conditions, workers: int = 1) -> None:
        self._conditions, self._workers = conditions, workers
        self._threads = ThreadPoolExecutor(workers)
        self._closing = threading.Event()
        self._free: queue.LifoQueue[SandboxLease] = queue.LifoQueue()
        for _ in range(workers):
            self._free.put(SandboxLease())

    def slots(self) -> int:
        return self._workers

    def _run(self, job: Job, progress: Progress) -> JobResult:
        lease = self._free.get()
        try:
            return lease.sandbox.run(job, self._conditions, progress, self._closing.is_set)
        finally:
            self._free.put(lease)

    def submit(self, job: Job, progress: Progress, done: Callable[[Any], None]) -> None:
        self._threads.submit(self._run, job, progress).add_done_callback(done)

    def result(self, future: Any) -> JobResult:
        return future.result()

    def close(self) -> None:
        self._closing.set()
        self._threads.shutdown(cancel_futures=True)
        # Waiting sandboxes hold memory, so only a lone one on the CPU waits for the next run.
        waits = self._workers == 1 and self._conditions.device == "cpu"
        while not self._free.empty():
            self._free.get().release(SECONDS_BETWEEN_RUNS if waits else 0)


def _run_on_worker(job: Job, conditions: Conditions) -> JobResult:
    """Run a job in a sandbox on a Dask worker, until it ends or its task is cancelled."""
    from distributed import get_worker

    worker = get_worker()
    key = worker.get_current_task()

    def cancelled() -> bool:
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or worker.status.name.startswith("clos")

    lease = SandboxLease()
    try:
        return lease.sandbox.run(job, conditions, lambda share: None, cancelled)
    finally:
        lease.release(IDLE_SECONDS)


def require_dask() -> None:
    if not find_spec("distributed"):
        raise InputError('--scheduler needs Dask: pip install "trainrecon[cluster]"')


class Cluster:
    """Runs jobs on a Dask cluster. They travel inside the tasks, so a lost worker loses one."""

    def __init__(self, conditions: Conditions, scheduler: str) -> None:
        from distributed import Client

        self._conditions = conditions
        try:
            self._client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach the scheduler {scheduler}: {describe(error)}") from None
        self._futures: set[Any] = set()

    def slots(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise InputError(f"lost the scheduler: {describe(error)}") from None

    def submit(self, job: Job, progress: Progress, done: Callable[[Any], None]) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(_run_on_worker, job, self._conditions, pure=False)
        self._futures.add(future)
        future.add_done_callback(done)

    def result(self, future: Any) -> JobResult:
        try:
            # A worker may die holding a finished result, which the cluster then computes again.
            return future.result()
        except Exception as error:
            return JobResult("failed", reason=f"the cluster could not run it: {describe(error)}")
        finally:
            self._futures.discard(future)
            future.release()

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel(list(self._futures))
            self._client.run(close_idle, on_error="ignore")
        self._client.close()
