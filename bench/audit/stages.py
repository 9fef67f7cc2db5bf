"""An audit's stages. Each gets a share of the time that is left, and says so if it does not end."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

from bench.audit.clock import OutOfTime, check, until
from bench.terminal import stage

Progress = Callable[..., None]


class Stages:
    """`gaps` has a sentence for each stage that did not end. After Ctrl-C none begins."""

    def __init__(self, started: float, limit: float | None, quiet: bool, gaps: list[str]) -> None:
        self.end, self.quiet, self.gaps = started + (limit or math.inf), quiet, gaps
        self.interrupted = self.out_of_memory = False

    def after(self, share: float) -> float:
        """When that share of the time that is left will have gone."""
        now = time.monotonic()
        return now + share * (self.end - now)

    @contextlib.contextmanager
    def _noting(self, title: str) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.gaps.append(f"Time ran out while {title}. Raise --time-limit.")
        except KeyboardInterrupt:
            self.interrupted = True
            self.gaps.append(f"The audit was interrupted while {title}.")
        except (MemoryError, RuntimeError) as error:  # torch raises the second
            if isinstance(error, RuntimeError) and "memory" not in str(error):
                raise
            self.out_of_memory = True
            self.gaps.append(f"Memory ran out while {title}.")

    def run(self, title: str, end: float, work: Callable[[Progress], None]) -> None:
        if self.interrupted:
            return
        with self._noting(title), stage(title, self.quiet) as show, until(end):

            def progress(share: float = 0.0) -> None:
                show(share)
                check(end)

            work(progress)
