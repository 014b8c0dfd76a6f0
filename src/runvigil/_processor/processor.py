"""The span processor that adds cost and a failure bucket."""

import dataclasses
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any, Unpack

from msgspec.structs import replace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import StatusCode

from runvigil import _dialects, _sdk
from runvigil import attributes as names
from runvigil._aggregation.costing import price_span
from runvigil._aggregation.state import SpanKey
from runvigil._config import Options, Settings, load_settings
from runvigil._guard import report_fault, report_fault_after
from runvigil._model.hosts import HOST_NAME, host_name
from runvigil._model.labels import label_attributes
from runvigil._model.limits import cut_attributes
from runvigil._model.outcome import ERRORS
from runvigil._model.parsed import ParsedRun, ParsedSpan, ParsedToolCall, needs_calls_beneath
from runvigil._pricing.cost import Cost
from runvigil._processor import labels
from runvigil._processor.live_span import LiveSpan, Observer, SharedBudgets, SpanJournal, SpanOwner
from runvigil._processor.metering import last_started, settle_requests, warn_if_unenforceable
from runvigil._processor.outside_data import note_attributes, redact_own_span
from runvigil._processor.repeated_usage import drop_repeated_usage
from runvigil._processor.scores import report_scores
from runvigil._processor.supervision import Stop, own_stop
from runvigil._processor.tracker import notify, tracker
from runvigil._redaction.values import stricter_content

_numbers = itertools.count(1)


class RunProcessor(SpanProcessor):
    """Prices each model call, and puts totals, bucket and warnings on each run's span, ours or a framework's.

    Every exporter on the provider sees those attributes, whatever the order of registration. On its own it uses no
    disk and no thread; `install()` adds the journal, export and metrics. No fault in it reaches the application.

    Args:
        **options: the settings, as for `install()`. Those left out come from the environment or `runvigil.toml`.

    Raises:
        SettingsError: if a setting is wrong.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._set_up(load_settings(options), options)

    def _set_up(self, settings: Settings, options: Options) -> None:
        self.number = next(_numbers)
        self._use_settings(settings)
        self.journal: SpanJournal | None = None
        self.budgets: SharedBudgets | None = None
        self.observers: tuple[Observer, ...] = ()
        self._options = options
        self._own_content = settings.content if options.get("content") else None  # nothing may loosen this

    def _use_settings(self, settings: Settings) -> None:
        self.settings = settings
        if settings.labels or settings.label_from:
            tracker.uses_labels = True
        if settings.enforce_budget or settings.budgets:
            tracker.may_refuse_calls = True

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        """Called by the SDK when a span starts.

        Args:
            span: the span that has started.
            parent_context: where labels and baggage are looked for, besides the current context.
        """
        try:
            self._start(span, parent_context)
        except Exception:
            _handle_failure("RunProcessor.on_start", lambda: None)

    def _on_ending(self, span: Span) -> None:
        """The SDK calls this before any processor's `on_end`, so every exporter sees what is written here."""
        try:
            self._count(span)
        except BaseException:
            _handle_failure("RunProcessor._on_ending", lambda: self._finish_after_failure(span))

    def on_end(self, span: ReadableSpan) -> None:
        """Called by the SDK when a span has ended.

        Args:
            span: the span that has ended.
        """
        try:
            self._report(span)
        except BaseException:
            _handle_failure("RunProcessor.on_end", lambda: self._finish_after_failure(span))

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Send what waits, if `install()` has made this processor export.

        Args:
            timeout_millis: the longest time to wait.

        Returns:
            False if anything is still unsent, or was dropped since the last call.
        """
        try:
            tracker.sweep()
            flushed = [observer.flush(timeout_millis / 1000) for observer in self.observers]
            return all(flushed)
        except Exception:
            report_fault("RunProcessor.force_flush")
            return False

    def shutdown(self) -> None:
        """Send what waits, for under three seconds, and stop the threads that `install()` started."""
        try:
            tracker.sweep()
            notify(self, "close")
        except Exception:
            report_fault("RunProcessor.shutdown")

    def _start(self, sdk_span: Span, parent_context: Context | None) -> None:
        known = tracker.aggregator.spans.get(_sdk.key_of(sdk_span))
        if known is not None and known() is sdk_span:
            self._share_privacy_settings(known.processor)
            return  # another RunProcessor on this provider has it
        attributes = _sdk.attributes_of(sdk_span)
        label = None
        if attributes and not _dialects.MARKER_ATTRIBUTES.isdisjoint(attributes):
            label = _dialects.label_at_start(_sdk.LiveView(sdk_span, attributes))
        if label is None:
            self._add_span(sdk_span, parent_context)
            return
        role, name = label
        span = self._add_span(sdk_span, parent_context, is_model_call=role == "model")
        tracker.update(span, tracker.aggregator.label, span, role, name, names.AGENT_NAME in attributes)
        if role == "run":
            span.exception_id_at_start = id(sys.exception())
            if _dialects.leaves_failed_runs_open(span.scope):
                tracker.unended.hold(span, sdk_span)

    def _add_span(self, sdk_span: Span, parent_context: Context | None, is_model_call: bool = False) -> LiveSpan:
        """A span of ours that `OwnTracer` has started itself comes straight here."""
        if tracker.unended.held:
            tracker.unended.end_failed()
        span = tracker.register(sdk_span, self, is_model_call)
        if tracker.uses_labels:
            parent = None if sdk_span.parent is None else tracker.find(sdk_span.parent)
            labels.note_start(span, parent, parent_context)
        if span.parent is not None and span.scope != names.METER_SCOPE:
            if span.scope != names.SCOPE and self.journal is not None:
                self.journal.note_start(span)
            if tracker.meter_is_on:
                last_started.set(span)
        return span

    def _end_own_span(self, span: LiveSpan, sdk_span: Span, attributes: dict[str, Any]) -> None:
        """As `_on_ending` and then `on_end`, for a tracked span of ours that `OwnTracer.end` has ended."""
        try:
            if tracker.unended.held:
                tracker.unended.end_failed()
            if span.parsed is not None and not span.ended:
                redact_own_span(span, sdk_span, attributes)
                self._count_parsed(span, sdk_span, attributes, span.parsed)
                self._report_tracked(span, sdk_span)
                if tracker.collected:
                    self._forget_collected()
            else:
                self._report(sdk_span)
        except BaseException:
            report_fault_after("the end of a span", lambda: self._finish_after_failure(sdk_span))

    def _share_privacy_settings(self, owner: SpanOwner) -> None:
        """Only the first processor on a provider records, and it must not keep what a later one was told not to."""
        content = stricter_content(self._own_content, owner.settings.content)
        mask = owner.settings.mask or self.settings.mask
        if content != owner.settings.content or mask is not owner.settings.mask:
            owner.settings = dataclasses.replace(owner.settings, content=content, mask=mask)

    def _count(self, sdk_span: ReadableSpan) -> None:
        key = _sdk.key_of(sdk_span)
        if tracker.unended.held:
            tracker.unended.release(key)
            tracker.unended.end_failed()
        span = tracker.aggregator.spans.get(key)
        if span is None:
            if key in tracker.inherited:
                return
            span = tracker.register(sdk_span, self)  # it started before this processor was added
        if span.processor is not self or span.ended:
            return

        # Parsing and pricing may be slow, may log and may call the user's mask function, so they come before the lock.
        attributes = _sdk.attributes_of(sdk_span)
        parsed = span.parsed
        if parsed is not None:  # it is one of our own
            redact_own_span(span, sdk_span, attributes)
        elif not _dialects.MARKER_ATTRIBUTES.isdisjoint(attributes):
            parsed = self._parse(span, _sdk.LiveView(sdk_span, attributes))
        if needs_calls_beneath(parsed) and self._skip(span, sdk_span):
            return
        parsed = parsed or _dialects.parse_step(_sdk.LiveView(sdk_span, attributes), self.settings)
        self._count_parsed(span, sdk_span, attributes, parsed)

    def _skip(self, span: LiveSpan, sdk_span: ReadableSpan) -> bool:
        """End a span that says nothing of itself. False if it has a run or a call beneath it."""
        if not tracker.lock.run(tracker.aggregator.skip, span):
            return False
        if span.unrecorded:
            span.unrecorded = None  # they refer back to it
        if sdk_span.status.status_code is StatusCode.ERROR and span.is_beneath_tracked_span():
            failed = _dialects.parse_step(_sdk.LiveView(sdk_span, _sdk.attributes_of(sdk_span)), self.settings)
            tracker.lock.run(tracker.aggregator.note_failure, span, failed)
        return True

    def _count_parsed(
        self, span: LiveSpan, sdk_span: ReadableSpan, attributes: dict[str, Any], parsed: ParsedSpan
    ) -> None:
        if span.open_requests or span.refusal:
            parsed = settle_requests(span, parsed)
        end = int(sdk_span.end_time or time.time_ns())
        if self.settings.label_from:  # the attributes that it names may have been set since the start
            span.labels = labels.labels_of(span)
        cost = price_span(span, parsed, end, self.settings)
        max_length = span.max_length
        if not span.is_tracked:
            max_length = _sdk.max_attribute_length(span())
            span.is_late_call = not isinstance(parsed, ParsedRun)
        if max_length is not None and parsed.outcome.message:  # it goes into the call's record, which stays whole
            parsed.outcome = replace(parsed.outcome, message=parsed.outcome.message[:max_length])
        stop = None
        if span.role == "run" or span.is_local_root:  # a job that handles SIGTERM ends its runs itself
            stop = own_stop(self.settings.home)
        # `on_end` follows, and writes this together with the span's end.
        tracker.stage(span, self._aggregate, span, sdk_span, attributes, end, parsed, cost, stop)
        if max_length is not None:
            cut_attributes(attributes, max_length)
            _sdk.cut_status(sdk_span, max_length)
        if span.run.events is not None:
            _sdk.set_events(sdk_span, span.run.events.events())
        elif span.role == "model" and span.parsed is None:
            warn_if_unenforceable(span)

    def _aggregate(
        self,
        span: LiveSpan,
        sdk_span: ReadableSpan,
        attributes: dict[str, Any],
        end: int,
        parsed: ParsedSpan,
        cost: Cost,
        stop: Stop | None,
    ) -> None:
        """The part of a span's end that is done under the lock."""
        span.is_being_counted = True
        added = tracker.aggregator.end(span, end, parsed, cost, attributes)
        if span.is_annotated:
            if span.role == "run":
                _annotate_run(span, sdk_span, added, stop)
            elif span.role == "model" and span.parsed is not None:
                drop_repeated_usage(span, attributes)
            if self.settings.origin:
                added[names.ORIGIN] = self.settings.origin
            if span.labels:
                added |= label_attributes(span.labels)
            attributes |= added
        span.is_being_counted = False

    def _parse(self, span: LiveSpan, view: _sdk.LiveView) -> ParsedSpan | None:
        if handed := span.handed_content():
            note_attributes(handed, view.attributes)
        escaping = None
        if span.exception_id_at_start and span.exception_id_at_start != id(sys.exception()):
            escaping = sys.exception()
        parsed = _dialects.parse(view, self.settings, escaping)
        if isinstance(parsed, ParsedToolCall) and span.enclosing_run() is not None:
            parsed.input, parsed.output = _dialects.previews(span.scope, view.attributes, self.settings)
        return parsed

    def _report(self, sdk_span: ReadableSpan) -> None:
        key = _sdk.key_of(sdk_span)
        span = tracker.aggregator.spans.get(key)
        if span is None or span.processor is not self:
            self._report_untracked(key, sdk_span)
        else:
            if not span.ended:
                self._count(sdk_span)  # a processor that wraps this one did not pass `_on_ending` on
            if span.is_tracked:
                self._report_tracked(span, sdk_span)
            else:
                self._report_untracked(key, sdk_span)
            if span.scope != names.SCOPE or not span.is_tracked:
                report_scores(self, sdk_span)
        if tracker.collected:
            self._forget_collected()

    def _forget_collected(self) -> None:
        if self.journal is None:
            tracker.sweep()
        else:
            tracker.forget_collected()  # the runtime's thread does the rest

    def _report_untracked(self, key: SpanKey, sdk_span: ReadableSpan) -> None:
        if (self.journal is not None or self.observers) and key not in tracker.inherited:
            if self.journal is not None:
                self.journal.record_untracked_end(sdk_span)
            notify(self, "on_untracked_end", sdk_span)

    def _report_tracked(self, span: LiveSpan, sdk_span: ReadableSpan) -> None:
        if span.was_reported:
            return
        if self.journal is not None:
            self.journal.stage_end(span, sdk_span)
        span.was_reported = True
        tracker.publish(self.journal)
        notify(self, "on_end", span, sdk_span)
        span.release_memory()

    def _finish_after_failure(self, sdk_span: ReadableSpan) -> None:
        """An interrupt or a fault cut the span's end short. Its call must not vanish from a complete bill."""
        span = tracker.aggregator.spans.get(_sdk.key_of(sdk_span))
        if span is None or span.processor is not self:
            return
        try:
            if not span.is_being_counted:  # otherwise it is half counted, and counting it again could double it
                self._count(sdk_span)
                if span.is_tracked:
                    self._report_tracked(span, sdk_span)
        finally:
            tracker.abandon(span)  # nothing, if it has been reported


def _annotate_run(run: LiveSpan, sdk_span: ReadableSpan, added: dict[str, Any], stop: Stop | None) -> None:
    if stop is not None:
        added |= stop.attributes()
    if run.run.is_top_level and HOST_NAME not in sdk_span.resource.attributes:
        added[names.HOST] = host_name()
    if run.run.events is not None and added[names.TERMINATION] in ERRORS:
        _sdk.set_error(sdk_span, added[names.FAILURE_MESSAGE])


def _handle_failure(place: str, clean_up: Callable[[], object]) -> None:
    """A fault of ours is logged. The host's interrupt is passed on, also where the SDK would swallow it."""
    try:
        report_fault_after(place, clean_up)
    except Exception as interrupt:
        _sdk.raise_past_sdk(interrupt)
