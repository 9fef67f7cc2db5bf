"""Runs one job at a time in another process, within limits of time and memory."""

import contextlib
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

import psutil

from bench import machine
from bench.errors import InputError
from bench.pipeline.jobs import Job, Progress
from bench.running.messages import Conditions, Outcome, receive, send
from bench.running.server import FORKS

POLL = 0.1  # seconds between checks of the limits
CENSUS = 1.0  # seconds between searches for a job's processes, which read all of the machine's
LOG_TAIL = 200_000  # bytes of a job's output that are kept
MEMORY_SHARE = 0.8  # of the machine's or the container's memory: the limit when none is given


def require_process_groups() -> None:
    if not hasattr(os, "killpg"):
        raise InputError("run and check need Linux or macOS; on Windows, use them inside WSL")


def _ended(code: int) -> Outcome:
    how = f"by signal: {signal.strsignal(-code)}" if code < 0 else f"with exit status {code}"
    return Outcome("failed", reason=f"the process ended {how}")


class _Server:
    """A running `bench.running.server`, leading a process group of its own."""

    def __init__(self) -> None:
        try:
            self.scratch = Path(tempfile.mkdtemp(prefix="trainrecon-"))
            self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot write a temporary file: {error}") from error
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(__file__).parents[2]), *sys.path])
            ),
            "TMPDIR": str(self.scratch),
        }
        self.process = subprocess.Popen(
            [sys.executable, "-uPB", "-m", "bench.running.server", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=environment,
            start_new_session=True,
        )
        self._working: list[psutil.Process] = []
        self.next_census = 0.0
        self.replies: queue.SimpleQueue[object] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(self.process.stdout,), daemon=True).start()

    def _listen(self, stream: IO[bytes]) -> None:
        with stream, contextlib.suppress(Exception):  # a job killed mid-message leaves rubbish
            while payload := receive(stream):
                self.replies.put(pickle.loads(payload))
        self.replies.put(None)

    def descendants(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def memory_gb(self) -> float:
        with contextlib.suppress(psutil.Error):
            if time.monotonic() >= self.next_census:
                own = [] if FORKS else [psutil.Process(self.process.pid)]
                self._working = self.descendants() + own
                self.next_census = time.monotonic() + CENSUS
            return sum(process.memory_info().rss for process in self._working) / 2**30
        self.next_census = 0.0  # one of them has ended
        return 0.0

    def take_log(self) -> str:
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - LOG_TAIL))
        text = self.log.read().decode(errors="replace")
        self.log.truncate(0)
        return text

    def dump_stacks(self) -> None:
        """Abort the job, so that the fault handler logs where it was."""
        for pid in [job.pid for job in self.descendants()[:1]] if FORKS else [self.process.pid]:
            with contextlib.suppress(OSError, queue.Empty):
                os.kill(pid, signal.SIGABRT)
                while isinstance(self.replies.get(timeout=2), float):
                    pass

    def stop(self) -> None:
        for stray in self.descendants():
            with contextlib.suppress(psutil.Error):
                stray.kill()
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        with contextlib.suppress(OSError):
            assert self.process.stdin
            self.process.stdin.close()
        self.log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


class Sandbox:
    """Starts its process on first use, and again after a job that did not end by itself."""

    def __init__(self) -> None:
        self._server: _Server | None = None

    def run(
        self, job: Job, conditions: Conditions, progress: Progress, cancelled: Callable[[], bool]
    ) -> Outcome:
        if self._server is None or self._server.process.poll() is not None:
            self.close()
            self._server = _Server()
        server = self._server
        assert server.process.stdin
        clean = False
        try:
            with contextlib.suppress(BrokenPipeError):
                send(server.process.stdin, (job, conditions, os.getcwd()))
            outcome, clean = self._watch(server, conditions, progress, cancelled)
            return replace(outcome, log=server.take_log())
        finally:
            if not clean:
                self.close()

    @staticmethod
    def _watch(
        server: _Server, conditions: Conditions, progress: Progress, cancelled: Callable[[], bool]
    ) -> tuple[Outcome, bool]:
        """The outcome, and whether the server can take another job."""
        memory = conditions.memory_gb or MEMORY_SHARE * machine.memory_gb()
        deadline: float | None = None
        outcome: Outcome | None = None
        while not cancelled():
            with contextlib.suppress(queue.Empty):
                match server.replies.get(timeout=POLL):
                    case float(share):  # the first one says that the job has begun
                        if not deadline:
                            deadline = time.monotonic() + conditions.timeout
                            server.next_census = 0.0
                        progress(share)
                    case Outcome() as reply:
                        outcome = reply
                        continue
                    case int(code):
                        return outcome or _ended(code), outcome is not None
                    case _:
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            server.process.wait(1)
                        return outcome or _ended(server.process.returncode or 0), False
            if server.memory_gb() > memory:
                server.dump_stacks()
                return Outcome("failed", reason=f"past the memory limit of {memory:.3g} GB"), False
            if deadline and time.monotonic() > deadline:
                server.dump_stacks()
                reason = f"past the time limit of {conditions.timeout:g} s"
                return Outcome("timeout", reason=reason), False
        return Outcome("failed", reason="cancelled"), False

    def close(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None
