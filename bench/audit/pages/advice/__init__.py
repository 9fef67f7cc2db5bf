"""What to do next, chosen by the findings, with a command or code for each step."""

from bench.audit.pages.advice.remedies import after_a_leak
from bench.audit.pages.advice.settling import after_a_pass, to_settle
from bench.audit.pages.advice.steps import Step
from bench.audit.request import AuditRequest
from bench.audit.result import AuditResult

__all__ = ["Step", "advice"]


def advice(result: AuditResult, request: AuditRequest) -> list[Step]:
    """Return the next steps, the most pressing first. Only their code quotes the request."""
    if result.verdict == "leaks":
        return after_a_leak(result, request)
    if result.verdict == "suspect":
        return [*to_settle(result, request), *after_a_leak(result, request)]
    if result.verdict == "inconclusive":
        return to_settle(result, request)
    return after_a_pass(result, request)
