"""`ModelCall` and `ToolCall`, as an agent's author uses them."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, overload

from opentelemetry import trace
from opentelemetry.context import Context

from runvigil._guard import guarded, report_fault, warn_once
from runvigil._processor.live_span import PlannedCall
from runvigil._processor.tracker import tracker
from runvigil._recording.call_spans import ModelSpan, ToolSpan, context_under
from runvigil._recording.context import SpanContextManager, block_in, live_context
from runvigil._recording.enforcement import BudgetExceeded, reserve
from runvigil._recording.span_handle import SpanHandle

T = TypeVar("T")


class _Call(SpanContextManager):
    _run: SpanContextManager | None
    _span: ModelSpan | ToolSpan

    @guarded
    def fail(self, message: object) -> None:
        """Mark the call as failed, where no exception does. Call it inside the `with` block.

        Args:
            message: what went wrong. Credentials in it are masked.
        """
        self._span.fail(message)

    @property
    def _handle(self) -> SpanHandle | None:
        return self._span.handle

    def _enclosing_run(self) -> Any:
        return self._run

    def _begin(self, outer: Context) -> None:
        block = block_in(outer)
        parent = None if self._run is None else self._run._handle
        if parent is None:
            self._span.begin(outer, None)
            return
        context = context_under(parent, outer)
        if block is not self._run and block is not None and context is outer:
            parent = block._handle or parent
        self._span.begin(context, parent)

    def _end(self, error: BaseException | None) -> None:
        self._span.end(error)

    def _warn_unless_open(self) -> None:
        handle = self._span.handle
        if handle is None or handle.live.ended:
            message = "runvigil: record() counts only inside its call's `with` block; read a stream there too"
            warn_once("record", message)


class ModelCall(_Call):
    """One request to a model. Get it from `Run.model_call`, and use it under `with` or `async with`.

    The call is priced when the block ends. An exception in the block marks it as failed, and passes on unchanged.
    """

    _span: ModelSpan
    _reservation: object = None

    def __init__(self, run: SpanContextManager, span: ModelSpan, check_budget: Callable[[], None]) -> None:
        self._run = run
        self._span = span
        self._check_budget = check_budget

    @overload
    def record(self, response: T, *, usage: object = None, output: object = None, model: str | None = None) -> T: ...

    @overload
    def record(self, *, usage: object = None, output: object = None, model: str | None = None) -> None: ...

    def record(
        self, response: object = None, *, usage: object = None, output: object = None, model: str | None = None
    ) -> object:
        """Take the provider's response, or each chunk of its stream in turn. Call it inside the `with` block.

        Usage that cannot be read is unknown, and makes the run's cost incomplete. It never raises.

        Args:
            response: the response or chunk, as a dict or as the SDK's object.
            usage: a `Usage` or a provider's usage object, to use in place of the response's.
            output: the answer, to use in place of the response's text.
            model: the model that answered, to use in place of the one that the response names.

        Returns:
            `response` itself.
        """
        try:
            self._warn_unless_open()
            self._span.record(response, usage, output, model)
        except Exception:
            report_fault("ModelCall.record")
        return response

    def _claim(self) -> Self:
        self._check_budget()
        if self._run is not None and (run := self._run._handle) is not None and run.live.processor.settings.budgets:
            self._reservation, refusal = self._reserve(run) or (None, None)
            if refusal is not None:
                raise BudgetExceeded(refusal)
        return self

    @guarded
    def _reserve(self, run: SpanHandle) -> tuple[object, str | None]:
        parsed = self._span.parsed
        within = context_under(run, live_context())
        parent = tracker.find(trace.get_current_span(within).get_span_context()) or run.live
        return reserve(PlannedCall(parsed.name, parsed.provider, is_reserved_later=tracker.meter_is_on), parent)

    def _begin(self, outer: Context) -> None:
        super()._begin(outer)
        if self._reservation is not None and self._span.handle is not None:
            self._span.handle.live.reservation = self._reservation


class ToolCall(_Call):
    """One use of a tool. Get it from `Run.tool_call`, and use it under `with` or `async with`.

    An exception in the block marks it as failed, and passes on unchanged.
    """

    _span: ToolSpan

    def __init__(self, run: SpanContextManager | None, name: str, arguments: object, call_id: str | None) -> None:
        self._run = run
        self._span = ToolSpan(name, arguments, call_id)

    def record(self, result: T) -> T:
        """Take the tool's result. Call it inside the `with` block. It never raises.

        Args:
            result: any value. One that reports an error, as an MCP result can, marks the call as failed.

        Returns:
            `result` itself.
        """
        try:
            self._warn_unless_open()
            self._span.record(result)
        except Exception:
            report_fault("ToolCall.record")
        return result
