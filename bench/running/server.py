"""The sandbox process. It imports the heavy libraries once, then forks for each job.

So every job starts from the same state, whatever an earlier plugin changed, and costs a fork
instead of an import of torch. A job that runs no plugin's code hands its process on to the next.
Where forking is unsafe, the sandbox exits after the first job that may have run some.

multiprocessing's fork server cannot do this job: it imports the caller's `__main__` again, there
is only one for a whole process, and a Dask worker, being a daemon, may not use it.
"""

import faulthandler
import gc
import importlib
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from dataclasses import replace
from typing import IO, NoReturn

from bench.errors import describe, printable
from bench.machine import default_threads, keep_freed_memory
from bench.planning.reads import watch_reads
from bench.running.messages import Outcome, receive, send

FORKS = sys.platform == "linux"
# After the first come those that every job would import on first use, as torch.optim does _dynamo.
PRELOADED = ("bench.pipeline.jobs", "torch._dynamo", "scipy.fft")
PROGRESS_INTERVAL = 0.2


def _die_with(owner: int) -> None:
    while os.getppid() == owner:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _perform(request: bytes, replies: IO[bytes]) -> tuple[Outcome, bool]:
    """The outcome, and whether the process is still fit for another job."""
    import torch

    from attacks import NotApplicable

    last = 0.0

    def progress(done: float, total: float = 1.0) -> None:
        nonlocal last
        if time.monotonic() - last > PROGRESS_INTERVAL:
            last = time.monotonic()
            send(replies, float(done) / float(total or 1))

    try:
        send(replies, 0.0)
        job, conditions, folder = pickle.loads(request)
        os.chdir(folder)
        torch.set_num_threads(conditions.threads or default_threads())
        reads = watch_reads(job.plugin) if job.plugin else dict
        try:
            outcome = Outcome("ok", job.run(conditions.device, progress))
        except NotApplicable as refusal:
            outcome = Outcome("skipped", reason=printable(str(refusal)) or "not applicable")
        return replace(outcome, reads=reads()), not job.plugin
    except BaseException as error:  # a plugin's sys.exit too
        traceback.print_exc()
        return Outcome("failed", reason=describe(error)), False


def _work(
    request: bytes | None, requests: IO[bytes], replies: IO[bytes], answered: mmap.mmap
) -> NoReturn:
    """Perform jobs until one may have changed this process, then end it."""
    status = 1
    try:
        while request:
            outcome, reusable = _perform(request, replies)
            send(replies, outcome)
            if reusable or FORKS:
                answered[0] = not reusable
                send(replies, 0)
            request = receive(requests) if reusable else None
        status = 0
    finally:
        os._exit(status)


def serve(owner: int) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a plugin prints goes to the log, not into the replies
    faulthandler.enable()
    threading.Thread(target=_die_with, args=(owner,), daemon=True).start()
    keep_freed_memory()
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # else a job's first collection walks, and so copies, all that was imported
    gc.enable()
    answered = mmap.mmap(-1, 1)  # shared: the child has sent its own status, ahead of a slow exit
    while request := receive(requests):
        answered[0] = 0
        child = os.fork() if FORKS else 0
        if not child:
            _work(request, requests, replies, answered)
        del request
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not answered[0]:
            send(replies, status)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
