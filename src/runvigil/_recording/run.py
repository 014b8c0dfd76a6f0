"""A run of an agent, as its author records it."""

import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args

from msgspec.structs import replace
from opentelemetry.context import Context

from runvigil._guard import guarded, report_fault, warn_once
from runvigil._model.outcome import Outcome
from runvigil._model.totals import RunTotals
from runvigil._pricing.cost import Cost
from runvigil._pricing.usage import Usage
from runvigil._processor.metering import warn_if_unenforceable
from runvigil._processor.tracker import tracker
from runvigil._recording import decorators
from runvigil._recording.call_spans import ModelSpan
from runvigil._recording.calls import ModelCall, ToolCall
from runvigil._recording.context import SpanContextManager, block_in, live_context
from runvigil._recording.enforcement import BudgetExceeded, budget_error
from runvigil._recording.run_span import RunOptions, RunSpan
from runvigil._recording.scores import check_score, parse_traceparent, record_score
from runvigil._recording.span_handle import SpanHandle
from runvigil._redaction.values import safe_name

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

Reason = Literal["max_iterations", "timeout", "error", "budget", "cancelled", "paused"]
_REASONS = get_args(Reason)

# So that a run which is pickled and loaded again in one process, as in a graph's checkpoint, is still that run.
_pickled: weakref.WeakValueDictionary[tuple[str, str], "Run"] = weakref.WeakValueDictionary()


class Run(SpanContextManager):
    """One run of an agent. Get it from `runvigil.run`, and use it under `with` or `async with`, or as a decorator.

    An exception in the block ends the run as failed, and passes on unchanged. Threads and tasks may share one object:
    each `with` statement gets a run of its own. A copy refers to the same run. A pickle that is loaded in another
    process keeps the ids, but cannot add to the run.
    """

    _span: RunSpan | None = None
    _copy_of: "Run | None" = None
    _enforces_budget = False
    _follows_streams = True
    _ids_elsewhere = ("", "")  # the trace id and the span id, if the run is in another process

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._in_use = threading.Lock()

    def __call__(self, function: F) -> F:
        """Record each call of `function` as a run, with its arguments as input and its result as output.

        If it returns a generator, or a streaming response of Starlette or Flask, the run lasts until that stream ends.

        Args:
            function: a function, a coroutine function, or a generator of either kind.

        Returns:
            A function of the same kind and signature.
        """
        options = replace(self._options, name=self._options.name or decorators.name_of(function))

        def start(arguments: object) -> Run:
            if options.input is None and arguments:
                return Run(replace(options, input=arguments))
            return Run(options)

        return decorators.wrap(function, start, Run.finish)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.id:
            return Run, (self._options,)
        _pickled[self.trace_id, self.id] = self
        return _unpickle_started_run, (replace(self._options, input=None), self.trace_id, self.id)

    @property
    def id(self) -> str:
        """The span id, in hex, as `runvigil show` takes it. Empty before the run starts."""
        if self._span is None:
            return self._ids_elsewhere[1]
        return self._span.handle.live.id

    @property
    def trace_id(self) -> str:
        """The trace id, in hex, as Jaeger shows it. Empty before the run starts."""
        if self._span is None:
            return self._ids_elsewhere[0]
        return f"{self._span.handle.live.key[0]:032x}"

    @property
    def traceparent(self) -> str:
        """The W3C header that names the run, for `runvigil.score` or another process. Empty before the run starts."""
        if not self.id:
            return ""
        is_sampled = self._span is None or self._span.handle.live.sampled
        return f"00-{self.trace_id}-{self.id}-{is_sampled:02x}"

    @property
    def labels(self) -> dict[str, str]:
        """Its labels, with those that it has inherited. Empty before the run starts."""
        if self._span is None:
            return {}
        return dict(self._span.handle.live.labels)

    @property
    def cost(self) -> Cost:
        """What the run has cost so far, with its sub-runs. Its `usd` is None until a call has been priced."""
        return tracker.lock.run(lambda: self._totals().cost)

    @property
    def usage(self) -> Usage:
        """The tokens so far, with those of sub-runs. They are unknown until a call has reported some."""
        return tracker.lock.run(lambda: self._totals().usage)

    def model_call(
        self,
        model: str | None = None,
        *,
        provider: str | None = None,
        input: object = None,
        service_tier: str | None = None,
    ) -> ModelCall:
        """Record one request to a model, as a `with` block around it.

        Args:
            model: the model that is asked for. The one that the response names is priced, if it names one.
            provider: who serves it, such as "openai" or "groq". It matters where hosts charge different prices.
            input: the prompt or the messages. They are kept as far as the content setting allows.
            service_tier: such as "batch" or "flex", where the response does not say.

        Returns:
            The call. Entering it raises `BudgetExceeded` if the run's budget is enforced and spent, or a shared one is.
        """
        return ModelCall(self, ModelSpan(model, provider, input, service_tier), self._check_enforced_budget)

    def tool_call(self, name: str, arguments: object = None, *, call_id: str | None = None) -> ToolCall:
        """Record one use of a tool, as a `with` block around it.

        Args:
            name: the tool's name.
            arguments: any value. It is kept as far as the content setting allows.
            call_id: the id that the model gave its request, if there is one.

        Returns:
            The call.
        """
        return ToolCall(self, name, arguments, call_id)

    def event(self, name: str, data: Mapping[str, object] | None = None) -> None:
        """Add an event to the run. It never raises.

        Args:
            name: the event's name. One named "error" puts the run in that bucket.
            data: its fields. Numbers and flags are kept as they are, and all else as the content setting allows.
        """
        try:
            if self._span is not None:
                self._span.add_event(name, data)
            else:
                warn_once("early event", "runvigil: an event is lost: its run is not open in this process")
        except Exception:
            report_fault("Run.event")

    def finish(self, output: T = None) -> T:  # type: ignore[assignment]
        """Record the run's answer. The run ends when its block does.

        Args:
            output: the answer. It is kept as far as the content setting allows.

        Returns:
            `output` itself.
        """
        try:
            if output is not None and self._span is not None:
                self._span.set_output(output)
        except Exception:
            report_fault("Run.finish")
        return output

    @guarded
    def score(self, name: str, value: bool | float | str, comment: str | None = None) -> None:
        """Say how good the run was, while it is open or afterwards. A wrong argument gets a warning, and never raises.

        Args:
            name: what is judged, such as "valid_json". Reports show the latest score of each name.
            value: a number, a boolean, or a label of up to 64 characters.
            comment: why. It is kept as far as the content setting allows.
        """
        try:
            checked = check_score(name, value, comment)
        except ValueError as error:
            warn_once(("score", str(error)), "runvigil: a score is lost: %s", error)
            return
        if (context := parse_traceparent(self.traceparent)) is not None:
            record_score(context, name, checked, comment)
        else:
            warn_once("early score", "runvigil: a score is lost: its run has not started")

    @guarded
    def stop(self, reason: Reason, message: str | None = None) -> None:
        """Say that the loop ends without an answer, and why. The run ends when its block does.

        Args:
            reason: the run's termination. "cancelled" and "paused" are not failures. An unknown word counts as "error".
            message: a sentence for the reports.
        """
        if self._span is None:
            return
        summary = ""
        if message:
            summary, _ = self._span.handle.error(message)
        if reason not in _REASONS:
            unknown = safe_name(reason)
            warn_once("stop", "runvigil: run.stop() takes %s; %r counts as an error", " or ".join(_REASONS), unknown)
            summary = summary or f"The run stopped: {unknown}"
            reason = "error"
        self._span.parsed.outcome = Outcome(reason, summary)

    def check_budget(self) -> None:
        """Check the budgets now, whether or not they are enforced. It is meant for a framework's hooks.

        Raises:
            BudgetExceeded: if this run, or one above it, is over its budget.
        """
        if self._span is not None and (violation := self._span.budget_violation()):
            raise BudgetExceeded(violation)

    def _check_enforced_budget(self) -> None:
        if self._enforces_budget:
            self.check_budget()

    @guarded
    def _budget_error(self, error: BaseException | None) -> BudgetExceeded | None:
        if self._span is None or not self._is_open:
            return None
        was_handled = error is None and self._span.parsed.outcome.termination == "budget"  # by `stop("budget")`
        if was_handled:
            return None
        return budget_error(self._span.handle.live, error)

    def _totals(self) -> RunTotals:
        if self._span is None or not self._span.handle.live.is_tracked:
            return RunTotals()
        return self._span.handle.live.run.totals

    @property
    def _handle(self) -> SpanHandle | None:
        return None if self._span is None else self._span.handle

    def _claim(self) -> "Run":
        if self._in_use.acquire(blocking=False):
            return self
        copy = Run(self._options)
        copy._copy_of = self
        return copy._claim()

    def _entered(self) -> "Run":
        current = current_run()
        if current is not None and current._copy_of is self:
            return current
        return self

    def _begin(self, outer: Context) -> None:
        block = block_in(outer)
        parent_handle = None if block is None else block._handle
        parent_run = _run_in(outer)
        options = self._options
        if options.session is None and parent_run is not None and parent_run._span is not None:
            options = replace(options, session=parent_run._span.options.session)
        self._span = RunSpan(options, outer, parent_handle)
        if options.enforce_budget is not None:
            self._enforces_budget = options.enforce_budget
        else:
            parent_enforces = parent_run is not None and parent_run._enforces_budget
            self._enforces_budget = parent_enforces or self._span.handle.settings.enforce_budget
        self._span.handle.live.enforces_budget = self._enforces_budget
        if self._enforces_budget:
            tracker.may_refuse_calls = True
        self._span.begin()

    def _end(self, error: BaseException | None) -> None:
        assert self._span is not None
        self._span.end(error)
        live = self._span.handle.live
        if self._enforces_budget and error is None and live.is_tracked and not live.run.totals.model_calls:
            warn_if_unenforceable(live)

    def _close(self, error: BaseException | None) -> None:
        super()._close(error)
        if self._in_use.locked():
            self._in_use.release()


def _unpickle_started_run(options: RunOptions, trace_id: str, span_id: str) -> Run:
    run = _pickled.get((trace_id, span_id))
    if run is None:
        run = Run(options)
        run._ids_elsewhere = trace_id, span_id
    return run


def current_run() -> Run | None:
    """Find the innermost `run()` around the caller.

    Returns:
        The run, or None. A new thread has none, unless it is given a copy of the context.
    """
    return _run_in(live_context())


def _run_in(within: Context) -> Run | None:
    block = block_in(within)
    found: Run | None = None if block is None else block._enclosing_run()
    return found
