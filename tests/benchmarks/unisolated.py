"""The command line with no sandbox around its jobs, to show what the isolation costs."""

from attacks import NotApplicable
from bench import cli
from bench.machine import default_threads, keep_freed_memory
from bench.running import sandbox_pool
from bench.running.messages import JobResult


class Unisolated:
    def run(self, job, conditions, progress, cancelled):
        import torch  # after bench, which sets how its threads wait

        torch.set_num_threads(conditions.threads or default_threads())
        try:
            return JobResult("ok", job.run(conditions.device, lambda *share: None))
        except NotApplicable as refusal:
            return JobResult("skipped", reason=str(refusal))

    def close(self):
        pass


if __name__ == "__main__":
    keep_freed_memory()  # as a sandbox does: that is no part of isolating
    sandbox_pool.Sandbox = Unisolated
    cli.main()
