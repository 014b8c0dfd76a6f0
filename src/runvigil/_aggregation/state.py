"""What the aggregator knows about one span."""

import functools
from decimal import Decimal
from typing import Generic, Protocol, Self, TypeVar

from runvigil._detectors.base import Mark
from runvigil._detectors.of_a_run import RunDetectors
from runvigil._model import identity
from runvigil._model.events import Event, EventLog
from runvigil._model.outcome import Outcome
from runvigil._model.span import Role
from runvigil._model.totals import Call, RunTotals

SpanKey = tuple[int, int]  # the trace id and the span id

S = TypeVar("S", bound="SpanState")


class Budget(Protocol):
    """The limits of one run. None means that there is no limit, or that the run above decides."""

    @property
    def token_budget(self) -> int | None: ...

    @property
    def cost_budget(self) -> Decimal | None: ...


class Defaults(Budget, Protocol):
    """The settings that apply to a span."""

    @property
    def detectors_off(self) -> tuple[str, ...]: ...


class RunState(Generic[S]):
    """What has happened beneath a tracked span. Each has one, since any of them may turn out to be a run."""

    events: EventLog | None = None  # only our own runs log events
    logged_iterations = 0  # the `model_call` events of calls that succeeded
    progress = "started"  # in words, the step that `progress_at` is the time of
    end_was_progress = False
    last_tool_failed = False  # so the start of the next tool call is only a retry, and no progress

    last_outcome: Outcome | None = None  # of the run that ended last beneath it, if nothing followed
    last_model = ""
    answered = False  # a tool that gives the final answer was called
    iteration_spans = 0  # a framework's spans for the turns of its loop, directly beneath
    called_after_iteration = False  # a model call has ended since the last of those

    detectors: RunDetectors | None = None
    span_errors: tuple[Mark, ...] = ()
    last_span_error: str | None = None
    last_call_id: str | None = None

    # For the run's name and place.
    has_agent_name = False
    is_top_level = True
    sub_run_count = 0
    only_sub_run: S | None = None  # while this span is open
    final_name: str | None = None  # once it has ended

    # For finding a second report of a model call.
    last_child_call: S | None = None
    last_descendant_call: S | None = None  # beneath a span that is still open, and may yet turn out to be a tool

    def __init__(self, totals: RunTotals, now: int) -> None:
        self.totals = totals
        self.progress_at = now


class CallState(Generic[S]):
    """One span's report of a call. Several instrumentations may each report the same call."""

    response_id: str | None = None
    is_metered = False  # the meter saw the request, whether or not this span is the meter's
    repeats_usage = False  # an earlier report of the call has token counts too
    has_stream_end = False  # for the meter's span: an instrumentation has reported the end of its stream
    stream_end_follows = False
    event: Event | None = None  # the event that logged the call on its run
    replaced_by: S | None = None  # a better report, which counts in place of this one

    def __init__(self, record: Call, scope: str) -> None:
        self.record = record
        self.reporters = _only(scope)  # the scopes that have reported this call so far


@functools.lru_cache(maxsize=256)
def _only(scope: str) -> frozenset[str]:
    return frozenset((scope,))


class SpanState:
    """A span and its place in the tree. An adapter subclasses this, and sets the first five fields.

    A span is *tracked* once it is a run or a call, or has one beneath it. Most spans never are, so the defaults are
    on the class, where they cost nothing.
    """

    key: SpanKey
    scope: str
    start: int
    sampled: bool
    defaults: Defaults

    parent: Self | None = None
    is_local_root = False  # no span above it in this process could own its calls
    has_remote_parent = False
    started_after_run = False  # it started under a run that had already ended
    ended_parent_id: str | None = None  # the tracked span that it started under, if that had already ended
    ended_call_above: Self | None = None  # that span, if it was a model call, which this one may report again
    is_watched_by_meter = False  # so its calls are seen even if the sampler drops their spans
    force_ended = False  # we ended it, but it is still current, so new children are treated as roots
    predecessor: Self | None = None  # the meter's first span for this request, which its run ended too early
    ended = False

    # These are set when it becomes tracked.
    is_tracked = False
    id = ""
    tracked_parent_id: str | None = None
    role: Role = "step"
    name = ""  # of the agent, the model or the tool
    run: RunState[Self]

    # These are set when it ends.
    end = 0
    call: CallState[Self] | None = None

    @property
    def is_run(self) -> bool:
        """As far as can be told while it is open."""
        return self.is_tracked and identity.is_run(self.role, self.is_local_root, self.run.totals.own_model_calls)

    def processor_number(self) -> int:
        """Which of the process's processors bills this span."""
        return 0

    def current_side_thread(self) -> int | None:
        """The id of the thread that is ending this span. None for the main thread, and for a finished span."""
        return None

    def open_ancestors(self) -> list[tuple[Self, bool]]:
        """The open spans above, nearest first. With each: whether this span is its own, with no run between them."""
        found = []
        is_own = True
        span = self
        while (parent := span.parent) is not None:
            if span.started_after_run:
                is_own = False
            if not parent.ended:
                found.append((parent, is_own))
            if parent.role == "run":
                is_own = False
            span = parent
        return found

    def is_beneath_tracked_span(self) -> bool:
        return any(ancestor.is_tracked for ancestor, _ in self.open_ancestors())

    def enclosing_run(self) -> Self | None:
        """The nearest of our own runs above, if it is still open. It gets the events for what happens here."""
        span = self.parent
        while span is not None and not (span.is_tracked and span.run.events is not None):
            span = span.parent
        if span is None or span.ended:
            return None
        return span

    def display_name(self) -> str:
        """The name of this run as people see it."""
        span = self
        while (sub_run := span.run.only_sub_run) is not None:
            if not identity.is_wrapper(span.run.has_agent_name, span.run.totals.iterations, span.run.sub_run_count):
                break
            span = sub_run
        return span.run.final_name or span.name
