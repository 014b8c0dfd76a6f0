"""How a run or a call ended, and what an exception says about that."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from runvigil._patterns import lazy_pattern

Termination = Literal["success", "error", "timeout", "max_iterations", "budget", "cancelled", "paused", "killed"]

ERRORS = frozenset({"error", "timeout", "max_iterations", "killed"})  # the terminations in the bucket "error"
FAILURES = ERRORS | {"budget"}

# Exceptions are known by name, because a third-party span has only the name, and because we import no framework.
_BY_EXCEPTION_NAME: dict[str, Termination] = {
    "BudgetExceeded": "budget",
    "RunStopped": "budget",
    "Cancelled": "cancelled",
    "CancelledError": "cancelled",
    "GeneratorExit": "cancelled",
    "KeyboardInterrupt": "cancelled",
    "ApprovalRequired": "paused",
    "CallDeferred": "paused",
    "GraphInterrupt": "paused",
    "NodeInterrupt": "paused",
    "GraphDrained": "paused",
    "BreakpointException": "paused",  # Haystack
    "InterruptException": "paused",  # Strands
    "WaitingForEvent": "paused",  # LlamaIndex
    "WorkflowCancelledByUser": "cancelled",
    "_WorkflowBeingEvictedError": "paused",  # Temporal
    "_CompleteAsyncError": "paused",
    "ContinueAsNewError": "success",
    "_ContinueAsNewError": "success",
    "DBOSWorkflowCancelledError": "cancelled",
    "SuspendedException": "paused",  # Restate
    "SuspendExecution": "paused",  # AWS's durable functions
    "ResponseInterrupt": "paused",  # Inngest
    "TaskDeferred": "paused",  # Airflow
    "AirflowRescheduleException": "paused",
    "AirflowSkipException": "cancelled",
    "RerunException": "cancelled",  # Streamlit
    "AgentMaxStepsError": "max_iterations",
    "GraphRecursionError": "max_iterations",
    "MaxTurnsExceeded": "max_iterations",
    "UsageLimitExceeded": "max_iterations",
    "ParentCommand": "success",  # LangGraph hands over to another node by raising this
}
# An exception's name at the start of a message, as in "asyncio.CancelledError: ..." or "GraphInterrupt(...)".
_LEADING_NAME = lazy_pattern(rf"(?:\w+\.)*({'|'.join(_BY_EXCEPTION_NAME)}|\w*Timeout\w*)(?:[:(]|\Z)")
_MAX_SEARCHED_CHARS = 200


class Outcome(msgspec.Struct, frozen=True, gc=False):
    termination: Termination = "success"
    message: str = ""
    seq: int | None = None  # of the event that says so

    @property
    def failed(self) -> bool:
        return self.termination in FAILURES


SUCCESS = Outcome()


def termination_named(type_names: Iterable[str], text: str = "") -> Termination:
    """The termination of a failure that has these exception types, the most exact first, and this message."""
    start = text[:_MAX_SEARCHED_CHARS]
    candidates = list(type_names)
    if leading := _LEADING_NAME.match(start):
        candidates.append(leading[1])
    for qualified_name in candidates:
        name = qualified_name.rpartition(".")[2]
        if name in _BY_EXCEPTION_NAME:
            return _BY_EXCEPTION_NAME[name]
        if "timeout" in name.lower():
            return "timeout"
    if "Max turns" in start or start.startswith("Recursion limit of"):
        return "max_iterations"
    return "error"


def termination_of(error: BaseException) -> Termination:
    if isinstance(error, SystemExit):
        return "error" if error.code else "success"
    if isinstance(error, BaseExceptionGroup):
        inner = {termination_of(each) for each in error.exceptions}
        return inner.pop() if len(inner) == 1 else "error"
    if type(error.__cause__).__name__ == "BudgetExceeded":  # frameworks wrap what their hooks raise
        return "budget"
    return termination_named(kind.__name__ for kind in type(error).__mro__)
