"""Starting and ending a span of our own, whatever provider and sampler the application has."""

import random
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Span
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, TracerProvider

from runvigil import _dialects, _sdk
from runvigil._config import Settings, SettingsError, current_settings
from runvigil._guard import warn_once
from runvigil._model.messages import content_attributes
from runvigil._processor.live_span import LiveSpan, SpanOwner
from runvigil._processor.outside_data import content_around, redact_own_span
from runvigil._processor.processor import RunProcessor
from runvigil._processor.tracker import tracker
from runvigil._recording.provider import provider_in_use, run_processor_of
from runvigil._redaction.values import event_fields, redact_content, redact_error, redact_summary
from runvigil.attributes import CONVERSATION_ID, INPUT, OUTPUT, SCOPE

_random = random.SystemRandom()  # the application may seed the shared generator
_tracers: dict[str, _sdk.OwnTracer] = {}  # the last one that was used, for each scope


class SpanHandle:
    """A span of ours. Totals, events and budgets work even where the tracer records nothing.

    Attributes:
        current: what code inside the span sees as the current span.
        live: the aggregator's state of the span.
    """

    __slots__ = ("_attributes", "_own_attributes", "_short_way", "current", "live", "sdk_span")

    current: trace.Span
    sdk_span: Span
    live: LiveSpan

    def __init__(
        self,
        name: str,
        attributes: dict[str, Any],
        context: Context,
        parent: "SpanHandle | None",
        at: int | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        scope: str = SCOPE,
    ) -> None:
        """It keeps `attributes`."""
        provider = provider_in_use()
        tracer = _tracers.get(scope)
        if tracer is None or not tracer.serves(provider):
            tracer = _tracers[scope] = _sdk.OwnTracer(provider, scope, RunProcessor)
        started = None
        above = _sdk.span_in(context)
        if above is None:
            started = tracer.start_root(name, kind, at)
        elif parent is not None and above is parent.sdk_span:
            started = tracer.start_child(above, name, kind, at)
        if started is None:
            self._start_through_sdk(provider, tracer, name, attributes, context, parent, at, kind, scope)
            self._short_way = None
            if self.current is self.sdk_span and tracer.is_seen_by_us_alone(self.sdk_span):
                self._short_way = tracer
                tracer.learn_from(self.sdk_span)
        else:
            self._short_way = tracer
            self.current = self.sdk_span = started
            self.live = tracer.sole_processor._add_span(started, context)
        live = self.live
        self._attributes = _sdk.attributes_of(self.sdk_span)
        self._own_attributes = live.redacted_attributes = attributes
        if live.processor.settings.mask is None:  # otherwise the hook has yet to see the names
            live.redacted_name = name
        if tracer.sole_processor is not None:
            self._attributes |= attributes
        # Another processor may have added to the span as it started, and the journal is about to copy it.
        if started is None or not live.redacted_name:
            redact_own_span(live, self.sdk_span, self._attributes)

    def _start_through_sdk(
        self,
        provider: TracerProvider,
        tracer: _sdk.OwnTracer,
        name: str,
        attributes: dict[str, Any],
        context: Context,
        parent: "SpanHandle | None",
        at: int | None,
        kind: SpanKind,
        scope: str,
    ) -> None:
        # The SDK checks each attribute, which is a quarter of the cost of starting a span. Ours need no check.
        to_check = attributes if tracer.sole_processor is None else None
        self.current = tracer.stock.start_span(name, context, kind, to_check, start_time=at)
        live = tracker.find(self.current.get_span_context()) if self.current.is_recording() else None
        if live is not None:
            sdk_span: Any = live()  # `current` may be another library's wrapper around it
        elif isinstance(self.current, Span):  # the provider has no RunProcessor
            sdk_span = self.current
            live = tracker.register(sdk_span, _processor_for(provider, parent))
            live.is_annotated = False
        else:  # the sampler dropped it, or there is no SDK at work
            parent_context = _parent_context(context, parent)
            own_context = self._shadow_context(context, parent_context)
            processor: Any = _processor_for(provider, parent)
            resource = getattr(provider, "resource", None) or Resource.get_empty()
            sdk_span = _sdk.shadow_span(
                name,
                own_context,
                parent_context,
                kind,
                attributes,
                processor,
                resource,
                InstrumentationScope(scope),
                _sdk.limits_of(provider),
            )
            sdk_span.start(at)
            live = tracker.aggregator.spans[_sdk.key_of(sdk_span)]
            if isinstance(self.current, NonRecordingSpan) and own_context is self.current.get_span_context():
                self.current = sdk_span
        self.sdk_span = sdk_span
        self.live = live

    @property
    def settings(self) -> Settings:
        return self.live.processor.settings

    def content(self, value: object, length: int = 0) -> str | None:
        """`value` as far as the content setting keeps it. `length` is that of the whole, if this is only its start."""
        settings = self.live.processor.settings
        if settings.content == "none" and (handed := self.live.handed_content()) is not None:
            handed.add(value)
        return redact_content(value, settings, length)

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        """Their values are redacted already."""
        self._attributes |= attributes
        self._own_attributes |= attributes

    def set_input(self, preview: str | None) -> None:
        """`preview` is from `content`."""
        if preview is not None:
            self._own_attributes[INPUT] = self._attributes[INPUT] = preview

    def set_output(self, preview: str | None) -> None:
        """`preview` is from `content`."""
        if preview is not None:
            self._own_attributes[OUTPUT] = self._attributes[OUTPUT] = preview

    def inherited_session(self) -> str | None:
        """That of the nearest span above that names one."""
        span = self.live.parent
        while span is not None:
            if span.scope != SCOPE or span.role == "run":
                sdk_span = span()
                attributes = {} if sdk_span is None else _sdk.attributes_of(sdk_span)
                if span.scope == SCOPE:  # our run has inherited one itself, if there is any
                    session = attributes.get(CONVERSATION_ID)
                    return session if type(session) is str else None
                if session := _dialects.session_of(attributes):
                    return session
            span = span.parent
        return None

    def add_copies(self, finish_reason: str = "stop") -> None:
        """Repeat the previews and the session where other viewers look for them. What other code has set stays."""
        copies = content_attributes(self._own_attributes, finish_reason)
        if self.live.role != "run" and (session := self.inherited_session()):
            copies[CONVERSATION_ID] = session
        if not self._attributes.keys().isdisjoint(copies):
            copies = {key: value for key, value in copies.items() if key not in self._attributes}
        self.live.copies = copies
        self._attributes |= copies
        self._own_attributes |= copies

    def fields(self, data: object) -> dict[str, Any]:
        """`data` as the attributes of an event."""
        return event_fields(data, self.live.processor.settings, self.live.handed_content())

    def error(self, message: object) -> tuple[str, str]:
        """An error's message as one line, and whole."""
        handed = content_around(self.live)
        return redact_summary(message, self.settings, handed), redact_error(message, self.settings, handed)

    def redact(self) -> None:
        """For a span that is no run or call, which the processor does not redact as it ends."""
        redact_own_span(self.live, self.sdk_span, self._attributes)

    def end(self, at: int | None = None) -> None:
        """It may be called again after an interrupt, and then does what is left."""
        tracer = self._short_way
        if tracer is not None and self.live.is_tracked and tracer.end(self.sdk_span, at):
            tracer.sole_processor._end_own_span(self.live, self.sdk_span, self._attributes)
            return
        has_sdk_ended = self.sdk_span.end_time is not None
        if has_sdk_ended or not self.live.is_annotated:  # either way, the SDK will not tell our processor
            self.live.processor.on_end(self.sdk_span)
        if not has_sdk_ended:
            self.sdk_span.end(at)

    def _shadow_context(self, context: Context, parent: SpanContext | None) -> SpanContext:
        """The ids that the sampler's tracer gave the span, or new ones where the tracer only passed its parent's on."""
        given = self.current.get_span_context()
        if given.is_valid and given.span_id != trace.get_current_span(context).get_span_context().span_id:
            return given
        trace_id = _random.getrandbits(128) if parent is None else parent.trace_id
        return SpanContext(trace_id, _random.getrandbits(64), is_remote=False)


class _FallbackProcessor(RunProcessor):
    """Stands in where the provider has no `RunProcessor`."""

    def __init__(self) -> None:
        try:
            settings = current_settings()
        except SettingsError as error:
            warn_once("settings", "runvigil: %s; recording no content until that is fixed", error)
            settings = Settings(content="none")
        self._set_up(settings, {})


def _parent_context(context: Context, parent: SpanHandle | None) -> SpanContext | None:
    """The current span, unless the aggregator does not know it and there is a span of ours above."""
    current = trace.get_current_span(context).get_span_context()
    if parent is not None and tracker.find(current) is None:
        return parent.sdk_span.get_span_context()
    return current if current.is_valid else None


def _processor_for(provider: TracerProvider, parent: SpanHandle | None) -> SpanOwner:
    if parent is not None:
        return parent.live.processor
    return run_processor_of(provider) or _FallbackProcessor()
