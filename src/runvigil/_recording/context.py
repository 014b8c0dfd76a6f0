"""What a run and a call have in common: a span that is current for the length of a `with` block."""

from abc import abstractmethod
from types import TracebackType
from typing import Any, Self

from opentelemetry import context, trace
from opentelemetry.context import Context

from runvigil import _sdk
from runvigil._guard import is_interrupt, report_fault, report_fault_after
from runvigil._processor.live_span import LiveSpan
from runvigil._processor.tracker import tracker
from runvigil._recording.span_handle import SpanHandle

_BLOCK_KEY = context.create_key("runvigil-block")


class SpanContextManager:
    """A `with` block, or "block" for short, around a span of ours.

    A generator may leave its block in another task, or be garbage-collected in the middle of unrelated work, where
    `context.detach` would log an error. So we attach the earlier context again instead. Where even that is not
    possible, the block is marked as leaked, and whatever starts next skips it.

    An interrupt such as Ctrl-C can arrive at any point of entering or leaving. It is always passed on, after the span
    has been ended and the context restored.
    """

    _outer: Context | None = None  # the context before the block, while the block is current
    _leaked = False
    _follows_streams = False
    _is_handed_over = False  # leaving the block leaves the span open, for the stream that the block has returned

    def __enter__(self) -> Self:
        """Start the span and make it current.

        Returns:
            The object to record on.

        Raises:
            BudgetExceeded: for a model call, if the run's budget is enforced and spent.
        """
        block = self._claim()
        try:
            block._open()
        except BaseException as error:
            if is_interrupt(error):
                block._close_after(error)
            report_fault(f"the start of a {type(self).__name__}")
        return block

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """End the span. An exception that is leaving the block passes on.

        Args:
            kind: the type of the exception that is leaving the block, if one is.
            error: that exception.
            traceback: its traceback.

        Raises:
            BudgetExceeded: for a run, if the meter refused one of its requests for being over the budget.
        """
        block = self
        exceeded = None
        try:
            block = self._entered()
            if block._is_handed_over and error is None and block._outer is not None:
                block._restore_context(block._outer, is_closing_generator=False)
                return
            if tracker.meter_is_on:
                exceeded = block._budget_error(error)
            block._close(exceeded or error)
        except BaseException:
            report_fault_after(f"the end of a {type(self).__name__}", lambda: block._entered()._close(error))
        if exceeded is not None:
            raise exceeded from error

    async def __aenter__(self) -> Self:
        """As `__enter__`, for `async with`. It never waits.

        Returns:
            The object to record on.
        """
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.__exit__(kind, error, traceback)
        except BaseException as interrupt:
            if self._outer is not None:  # it came before `__exit__` had begun
                self._entered()._close_after(error or interrupt)
            raise

    def __copy__(self) -> Self:
        """It stands for one span, so the copy of an agent's state refers to the same one."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    # mypy enforces these three. Deriving from ABC would slow down the `isinstance` checks that every call makes.
    @property
    @abstractmethod
    def _handle(self) -> SpanHandle | None:
        """None until the span has started."""

    @abstractmethod
    def _begin(self, outer: Context) -> None: ...

    @abstractmethod
    def _end(self, error: BaseException | None) -> None: ...

    def _claim(self) -> Self:
        """The object that this `with` statement uses. It is the one step that may raise into the agent."""
        return self

    def _entered(self) -> Self:
        """The object that `_claim` gave to the `with` statement that is now ending."""
        return self

    def _budget_error(self, error: BaseException | None) -> Exception | None:
        """What the block raises in place of `error`, after the meter has refused a request."""
        return None

    def _enclosing_run(self) -> Any:
        """The `Run` that is current inside this block, or None."""
        return self

    @property
    def _is_open(self) -> bool:
        """False too in a fork child, since the parent process will end the span."""
        handle = self._handle
        return handle is not None and not handle.live.ended

    def _open(self) -> None:
        outer = live_context()
        self._begin(outer)
        handle = self._handle
        assert handle is not None
        self._outer = outer
        self._leaked = False
        context.attach(_sdk.with_span(outer, handle.current, _BLOCK_KEY, self))

    def _close(self, error: BaseException | None) -> None:
        """It may be called again after an interrupt, and then does what is left."""
        if self._outer is not None:
            self._restore_context(self._outer, isinstance(error, GeneratorExit))
        handle = self._handle
        if handle is not None and not handle.live.was_reported and handle.live.key not in tracker.inherited:
            self._end(error)

    def _close_after(self, interrupt: BaseException) -> None:
        try:
            self._close(interrupt)
        except Exception:
            report_fault(f"the end of an interrupted {type(self).__name__}")

    def _restore_context(self, outer: Context, is_closing_generator: bool) -> None:
        block = block_in(context.get_current())
        if block is not self and not is_closing_generator:  # blocks inside this one may have been left open
            while block is not None and block is not self:
                block = None if block._outer is None else block_in(block._outer)
        if block is self:
            context.attach(_skip_leaked(outer))
        if block is self and not is_closing_generator:
            self._outer = None
        else:  # it may still be current in the context in which it was entered
            self._leaked = True


def block_in(within: Context) -> SpanContextManager | None:
    """The innermost block of a context."""
    return within.get(_BLOCK_KEY)  # type: ignore[return-value]


def live_context() -> Context:
    """The current context, as if the blocks that could not restore it had done so."""
    return _skip_leaked(context.get_current())


def current_tracked_span() -> LiveSpan | None:
    """The innermost open run, call or step around the caller, ours or a framework's."""
    within = live_context()
    span = tracker.find(trace.get_current_span(within).get_span_context())
    while span is not None and (span.ended or not span.is_tracked):
        span = span.parent
    if span is not None:
        return span
    block = block_in(within)  # with no SDK at work, our span is not the current one
    if block is not None and block._is_open and block._handle is not None:
        return block._handle.live
    return None


def _skip_leaked(within: Context) -> Context:
    while (block := block_in(within)) is not None and block._leaked and block._outer is not None:
        handle = block._handle
        if handle is None or trace.get_current_span(within) is not handle.current:
            # A span that began since then stays current.
            return context.set_value(_BLOCK_KEY, block_in(_skip_leaked(block._outer)), within)
        within = block._outer
    return within
