"""The process's live spans: one aggregator, the lock around it, and passing its changes on."""

import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from runvigil import _fork, _sdk
from runvigil._aggregation.aggregator import RunAggregator
from runvigil._aggregation.changes import CallReplaced, Change, EventLogged, SpanTracked
from runvigil._aggregation.state import SpanKey
from runvigil._guard import deferred_warnings, log_deferred_warnings, report_fault, warn_once
from runvigil._locks import HostSafeLock
from runvigil._model.events import Event
from runvigil._processor.labels import labels_of
from runvigil._processor.live_span import LiveSpan, ObserverMethod, SpanJournal, SpanOwner
from runvigil._processor.unended import UnendedRuns
from runvigil._text import printable

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class SpanTracker(_fork.ForkAware):
    """Every `RunProcessor` shares this one, since a span's parent may belong to another tracer provider.

    `lock` is the core's lock. Under it we change only our own state: no logging, no user's code and no disk.
    """

    def __init__(self) -> None:
        self.inherited: set[SpanKey] = set()  # the spans that were open at a fork, which the parent process will end
        self.meter_is_on = False
        self.uses_labels = False  # until then, no span has to look for any
        self.may_refuse_calls = False  # until then, the meter has no budget to check
        self._reset()
        _fork.register(self)

    def _reset(self) -> None:
        self.lock = HostSafeLock()
        self.aggregator = RunAggregator[LiveSpan](os.urandom(8).hex(), time.time_ns)
        self.collected: deque[LiveSpan] = deque()  # those whose SDK span was garbage-collected
        self._dropped: deque[LiveSpan] = deque()  # those of them that never ended, and have yet to be reported
        self.unended = UnendedRuns()
        self._unannounced: deque[Change[LiveSpan]] = deque()

    def after_fork_in_child(self) -> None:
        self.inherited.update(self.aggregator.spans)
        for span in list(self.aggregator.spans.values()):
            span.ended = True
        self._reset()

    def find(self, context: SpanContext) -> LiveSpan | None:
        return self.aggregator.spans.get(_sdk.key_of_context(context))

    def register(self, sdk_span: ReadableSpan, processor: SpanOwner, is_model_call: bool = False) -> LiveSpan:
        """Add a span that has started."""
        # The callback is not Python code, in which an exception such as `KeyboardInterrupt` would be lost.
        span = LiveSpan(sdk_span, self.collected.append)
        span.set_up(processor)
        span.key, span.scope, span.start, span.sampled, parent = _sdk.identity_of(sdk_span)
        if not span.sampled:
            span.is_watched_by_meter = self.meter_is_on
        if parent is None:
            self.aggregator.start(span, None)
            return span
        parent_key, is_remote = parent
        # Logfire reports the end of a stream under a parent that is marked as remote, but is in this process.
        if is_remote and not is_model_call:
            self.aggregator.start(span, None)
        else:
            self.aggregator.start(span, parent_key)
        if span.is_local_root and (is_remote or parent_key in self.inherited):
            span.has_remote_parent = True
        return span

    def update(self, span: LiveSpan, change: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """As `stage` and then `publish`. When this returns, the change is on disk and the observers have been told."""
        if not span.is_tracked:
            _prepare_for_journal(span)
        result: T = self.lock.run(self._apply, change, arguments)
        self.publish(span.processor.journal)
        return result

    def stage(self, span: LiveSpan, change: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        """Change the aggregator under the lock, which may make `span` tracked, and queue the journal's records."""
        if not span.is_tracked:
            _prepare_for_journal(span)
        self.lock.run(self._apply, change, arguments)

    def add_event(
        self, run: LiveSpan, name: str, fields: dict[str, Any], at: int | None = None, is_progress: bool = True
    ) -> Event | None:
        """Log an event on one of our own runs. `fields` is kept, and gets the `seq`. None if the run has ended."""
        arguments = run, name, fields, at, is_progress
        event: Event | None = self.lock.run(self._apply, self.aggregator.add_event, arguments)
        self.publish(run.processor.journal)
        return event

    def heartbeat(self, span: LiveSpan | None, processor: SpanOwner, note: str) -> None:
        """Note progress under `span`, or outside any span."""

        def mark() -> None:
            if span is not None:
                self.aggregator.mark_progress(span, note)
            if processor.journal is not None:
                processor.journal.stage_heartbeat(span, note)

        self.lock.run(mark)
        self.publish(processor.journal)

    def abandon(self, span: LiveSpan) -> None:
        """Give up on a span that will never end in the ordinary way."""
        self.lock.run(self.aggregator.abandon, span)
        if span.is_tracked and not span.was_reported:
            if span.processor.journal is not None:
                span.processor.journal.record_abandoned(span)
            span.was_reported = True
            notify(span.processor, "on_abandoned", span)
            span.release_memory()

    def sweep(self) -> None:
        """Settle the spans that will never be ended by those who started them, and forget those that are gone."""
        self.forget_collected()
        while self._dropped:
            try:
                span = self._dropped.popleft()
            except IndexError:  # another thread took the last one
                return
            self.abandon(span)

    def forget_collected(self) -> None:
        """The part of `sweep` that the totals need. The rest can wait for a thread that no signal interrupts."""
        if self.unended.held:
            self.unended.end_failed()
        while self.collected:
            try:
                span = self.collected.popleft()
            except IndexError:
                return
            if not span.ended:
                self._dropped.append(span)
                self.lock.run(self.aggregator.abandon, span)
            self.aggregator.forget(span)

    def open_spans(self) -> list[LiveSpan]:
        """The tracked ones."""
        return [span for span in list(self.aggregator.spans.values()) if span.is_tracked and not span.ended]

    def publish(self, journal: SpanJournal | None) -> None:
        """Write what is staged in `journal`, and tell the observers what has changed."""
        if self.lock.is_held():
            return  # we are in a signal handler or a finalizer, and the call that it interrupted will publish
        if journal is not None:
            journal.write_staged()
        while self._unannounced:
            try:
                change = self._unannounced.popleft()
            except IndexError:  # another thread took the last one
                break
            _announce(change)
        if deferred_warnings:
            log_deferred_warnings()

    def _apply(self, change: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        result = change(*arguments)
        changes = self.aggregator.changes
        while changes:
            changed = changes.popleft()
            span = changed.span
            journal = span.processor.journal
            if type(changed) is EventLogged:
                if journal is not None:
                    journal.stage_event(span, changed.event, changed.is_progress)
            elif type(changed) is SpanTracked:
                if journal is not None:
                    journal.stage_start(span)
                if span.role != "tool" or span.parent is None:  # no observer needs the others
                    self._unannounced.append(changed)
            else:
                self._unannounced.append(changed)
        return result


def notify(processor: SpanOwner, method: ObserverMethod, *arguments: object) -> None:
    for observer in processor.observers:
        try:
            getattr(observer, method)(*arguments)
        except Exception:
            report_fault(type(observer).__name__)


def _prepare_for_journal(span: LiveSpan | None) -> None:
    """A span's labels and first record may need the user's mask function, so they come before the lock is taken."""
    while span is not None:
        if not span.ended:
            if span.is_tracked:
                return
            span.max_length = _sdk.max_attribute_length(span())
            if tracker.uses_labels:
                span.labels = labels_of(span)
            if span.processor.journal is not None:
                span.processor.journal.prepare_start(span)
        span = span.parent


def _announce(change: Change[LiveSpan]) -> None:
    span = change.span
    if isinstance(change, SpanTracked):
        notify(span.processor, "on_start", span)
    elif isinstance(change, CallReplaced):
        notify(span.processor, "on_call_replaced", span)
    else:
        message = 'runvigil: the dollar budget cannot be enforced, as the model "%s" has no price'
        warn_once(("budget", span.name), message, printable(span.name))


tracker = SpanTracker()
