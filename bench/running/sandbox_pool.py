"""Sandboxes that wait a little for more work, since starting one costs an import of torch."""

import atexit
import os
import sys
import threading

from bench.identity import OUR_PACKAGES, ROOT
from bench.running.sandbox import Sandbox

SECONDS_BETWEEN_RUNS = 30  # for which a sandbox waits for a script's or a notebook's next run
_lock = threading.RLock()
_idle: dict["SandboxLease", threading.Timer] = {}


def _surroundings() -> object:
    """Return what a sandbox takes in when it starts, and would not see change."""
    files = (file for name in OUR_PACKAGES for file in (ROOT / name).rglob("*.py"))
    edited = {file: file.stat().st_mtime_ns for file in files}
    return dict(os.environ), list(sys.path), edited


class SandboxLease:
    """A sandbox for one user at a time: an idle one, if nothing has changed since it started."""

    def __init__(self) -> None:
        self._surroundings = _surroundings()
        with _lock:
            for stale in [each for each in _idle if each._surroundings != self._surroundings]:
                stale._expire()
            if earlier := next(iter(_idle), None):
                _idle.pop(earlier).cancel()
            self.sandbox: Sandbox = earlier.sandbox if earlier else Sandbox()

    def release(self, seconds: float) -> None:
        """Give the sandbox back. It is closed unless another lease takes it within that time."""
        with _lock:
            _idle[self] = timer = threading.Timer(seconds, self._expire)
            timer.daemon = True
            timer.start()

    def _expire(self) -> None:
        with _lock:
            if timer := _idle.pop(self, None):
                timer.cancel()
                self.sandbox.close()


@atexit.register
def close_idle() -> None:
    with _lock:
        for lease in list(_idle):
            lease._expire()


if hasattr(os, "register_at_fork"):  # a copy of this process must leave the sandboxes alone
    os.register_at_fork(after_in_child=_idle.clear)
