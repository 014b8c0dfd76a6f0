"""Reading and changing the SDK's spans, past its properties and its checks."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import (
    Event,
    ReadableSpan,
    Span,
    SpanLimits,
    SpanProcessor,
    _Span,
)
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.trace.propagation import _SPAN_KEY

Key = tuple[int, int]  # the trace id and the span id

SAMPLED = TraceFlags.SAMPLED


def key_of(span: ReadableSpan) -> Key:
    """Every span of the application comes here, so it skips the SDK's properties."""
    return span._context[:2]  # type: ignore[index]


def key_of_context(context: SpanContext) -> Key:
    return context[:2]


def identity_of(span: Any) -> tuple[Key, str, int, bool, tuple[Key, bool] | None]:
    """The key, the scope's name, the start time, whether it is sampled; and its parent's key, and if that is remote."""
    context = span._context
    scope = span._instrumentation_scope
    scope_name = "" if scope is None else scope._name
    parent = span._parent
    if parent is not None:
        parent = parent[:2], parent[2]
    return context[:2], scope_name, int(span._start_time or 0), context[3] & SAMPLED == SAMPLED, parent


def span_in(context: Context) -> object:
    """As `trace.get_current_span`, without its slow check of the type. None if there is no span."""
    return context.get(_SPAN_KEY)


def with_span(context: Context, span: object, key: str, value: object) -> Context:
    """`context` with `span` as the current one and with one more value, in one copy."""
    return Context({**context, _SPAN_KEY: span, key: value})


def attributes_of(span: ReadableSpan) -> dict[str, Any]:
    """The span's own dict. What is written here gets past the count limit, and past the freeze of an ending span."""
    try:
        return span._attributes._dict  # type: ignore[union-attr, no-any-return]
    except AttributeError:  # a span that was made by hand, or read back from the journal
        return {} if span._attributes is None else span._attributes  # type: ignore[return-value]


def scope_of(span: ReadableSpan) -> str:
    scope = span._instrumentation_scope
    return "" if scope is None else scope._name


class LiveView:
    """An SDK span as a dialect reads it. Nothing is copied."""

    __slots__ = ("attributes", "events", "name", "scope", "status", "status_text")

    def __init__(self, span: ReadableSpan, attributes: dict[str, Any]) -> None:
        scope = span._instrumentation_scope
        self.name = span._name
        self.scope = "" if scope is None else scope._name
        self.attributes = attributes
        self.events: Iterable[Event] = getattr(span._events, "_dq", span._events)
        self.status: int = span._status._status_code._value_
        self.status_text = span._status._description


def start_of(span: Any) -> tuple[SpanContext, SpanContext | None, str, str, int, int]:
    """Its context, its parent's, its name, its scope's name, its start time and its kind's value."""
    scope = span._instrumentation_scope
    scope_name = "" if scope is None else scope._name
    return span._context, span._parent, span._name, scope_name, span._start_time, span._kind._value_


def end_of(span: Any) -> tuple[str, int | None, int, str | None, bool]:
    """Its name, its end time, its status code's value and that status's text; and whether it may have more.

    More is an event, a link, or anything that the SDK's limits have dropped. Few spans have any.
    """
    status = span._status
    events = span._events
    links = span._links
    try:
        has_more = bool(events._dq or links._dq or events.dropped or links.dropped or span._attributes.dropped)
    except AttributeError:  # they are not the SDK's bounded collections
        has_more = True
    return span._name, span._end_time, status._status_code._value_, status._description, has_more


def texts_of(span: Any) -> tuple[str, str | None, bool]:
    """Where other code may have put text, besides attributes: its name, its status's text, and whether it has links."""
    return span._name, span._status._description, bool(links_of(span))


def source_of(span: ReadableSpan) -> tuple[Resource, InstrumentationScope | None]:
    return span._resource, span._instrumentation_scope


def events_of(span: ReadableSpan) -> Iterable[Event]:
    """Without the copy and the lock that `span.events` costs."""
    return getattr(span._events, "_dq", span._events)


def links_of(span: ReadableSpan) -> Iterable[Link]:
    return getattr(span._links, "_dq", span._links)


def dropped_from(span: ReadableSpan) -> tuple[int, int, int]:
    """How many attributes, events and links the SDK's limits dropped."""
    return (
        getattr(span._attributes, "dropped", 0),
        getattr(span._events, "dropped", 0),
        getattr(span._links, "dropped", 0),
    )


def set_events(span: ReadableSpan, events: Sequence[Any]) -> None:
    """Replace the span's events by our own. There is no limit on these, where the SDK keeps 128."""
    span._events = _ConvertedEvents(events)


class _ConvertedEvents(Sequence[Event]):
    """Our events as the SDK's. They are made only if an exporter asks, and our own exporter does not."""

    def __init__(self, events: Sequence[Any]) -> None:
        self._events = events

    def __len__(self) -> int:
        return len(self._events)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _ConvertedEvents(self._events[index])
        event = self._events[index]
        return Event(event.name, event.attributes, event.time)


def divert_events(span: Span, take: Callable[[Event], object]) -> None:
    """Hand `take` the span's events so far, and whatever `add_event` and `record_exception` add from now on.

    It replaces the step that takes the span's lock, so `take` may log, even to a handler that adds to this span.
    """
    vars(span)["_add_event"] = take
    for event in list(events_of(span)):
        take(event)


def raise_past_sdk(interrupt: Exception) -> None:
    """Raise `interrupt` from the `Span.start` or `Span.end` that has called a processor, as that method returns.

    Newer SDKs log and swallow what a processor raises, which would include a task queue's time limit. A profile
    function is the one way to raise in another frame. Python removes it once it has raised.
    """
    sdk_frame: FrameType | None = sys._getframe()
    while sdk_frame is not None and sdk_frame.f_code not in (Span.start.__code__, Span.end.__code__):
        sdk_frame = sdk_frame.f_back
    if sdk_frame is None:
        raise interrupt

    def raise_on_return(frame: FrameType, event: str, argument: object) -> None:
        if frame is sdk_frame and event == "return":
            raise interrupt

    sys.setprofile(raise_on_return)


def max_attribute_length(span: Any) -> int | None:
    """The limit on the values of the span's own attributes. The copy that `on_end` is given has none."""
    try:
        return span._limits.max_span_attribute_length  # type: ignore[no-any-return]
    except AttributeError:
        return None


def max_event_attribute_length(span: ReadableSpan) -> int | None:
    return getattr(getattr(span, "_limits", None), "max_attribute_length", None)


def cut_status(span: ReadableSpan, max_length: int) -> None:
    status = span._status
    if status.description:
        span._status = Status(status.status_code, status.description[:max_length])


def set_error(span: ReadableSpan, message: str) -> None:
    """`set_status` is ignored on an ending span before SDK 1.46.1, and always after an OK."""
    span._status = Status(StatusCode.ERROR, message)


def set_name(span: ReadableSpan, name: str) -> None:
    """`update_name` is ignored on an ending span."""
    span._name = name


def change_link_attributes(span: ReadableSpan, change: Callable[[Mapping[str, Any]], Mapping[str, Any]]) -> None:
    """The links are replaced, not changed, since the application may use the same ones on other spans."""
    links: Any = links_of(span)
    for position, link in enumerate(list(links)):
        links[position] = Link(link.context, change(link.attributes or {}))


def first_to_take(span: ReadableSpan, mark: str, taker: object) -> bool:
    """True for only one `taker` of each `mark`. Every processor of a provider is given the same `span` object."""
    return vars(span).setdefault(mark, taker) is taker


def shadow_span(
    name: str,
    context: SpanContext,
    parent: SpanContext | None,
    kind: SpanKind,
    attributes: Mapping[str, Any],
    processor: SpanProcessor,
    resource: Resource,
    scope: InstrumentationScope,
    limits: SpanLimits,
) -> Span:
    """A recording span that only `processor` sees, to stand in for one that the sampler dropped."""
    return _Span(
        name,
        context,
        parent,
        resource=resource,
        attributes=attributes,
        kind=kind,
        span_processor=processor,
        instrumentation_scope=scope,
        limits=limits,
    )


class StoredSpan(ReadableSpan):
    """A span read back from the journal. The SDK keeps drop counts only inside its own bounded collections."""

    dropped = (0, 0, 0)

    @property
    def dropped_attributes(self) -> int:
        return self.dropped[0]

    @property
    def dropped_events(self) -> int:
        return self.dropped[1]

    @property
    def dropped_links(self) -> int:
        return self.dropped[2]
