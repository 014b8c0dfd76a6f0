"""The SDK's spans as records."""

from typing import Any

import msgspec
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SdkEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import DEFAULT_TRACE_STATE

from runvigil import _sdk
from runvigil._journal.format import ResourceAndScope, encode
from runvigil._journal.packing import scrub
from runvigil._model.events import Event
from runvigil._model.span import Link, SpanRecord
from runvigil._redaction.credentials import MASK, holds_a_secret, mask_credentials, mask_words

_MAX_CACHED_SOURCES = 256

# By identity, as hashing a resource serialises it. Each entry holds the two objects, so that their ids stay theirs.
_sources: dict[tuple[int, int], tuple[bytes, object, object]] = {}


def started_record(span: ReadableSpan) -> SpanRecord:
    """What is known when a span starts, with a copy of its attributes so far."""
    context, parent, name, scope, start, kind = _sdk.start_of(span)
    trace_id, span_id, _, flags, trace_state = context[:5]
    parent_id = None if parent is None else parent[1].to_bytes(8).hex()
    record = SpanRecord(
        trace_id.to_bytes(16).hex(),
        span_id.to_bytes(8).hex(),
        parent_id,
        str(name),
        scope,
        int(start or 0),
        0,
        dict(_sdk.attributes_of(span)),
        kind=kind,
        flags=int(flags),
        remote_parent=parent is not None and parent[2],
    )
    if trace_state is not DEFAULT_TRACE_STATE and trace_state:  # the first test is much quicker
        record.trace_state = trace_state.to_header()
    return record


def ended_record(
    span: ReadableSpan, started: SpanRecord | None = None, events: list[Event] | None = None
) -> SpanRecord:
    """The whole span. `started` and `events` save converting what is at hand already."""
    name, end, status, status_text, has_more = _sdk.end_of(span)
    if events is None:
        events = list(map(_event, _sdk.events_of(span))) if has_more else []
    record = msgspec.structs.replace(
        started or started_record(span),
        name=str(name),
        end=int(end or 0),
        attributes=_sdk.attributes_of(span),
        events=events,
    )
    if status:
        record.status = status
        record.status_text = status_text
    if has_more:
        record.links = [_link(link) for link in _sdk.links_of(span)]
        record.dropped = _sdk.dropped_from(span)
    return record


def resource_and_scope(resource: Resource, scope: InstrumentationScope | None) -> bytes:
    """An encoded `ResourceAndScope`."""
    key = id(resource), id(scope)
    cached = _sources.get(key)
    if cached is None:
        source = ResourceAndScope(resource_attributes(resource), resource.schema_url)
        if scope is not None:
            source.scope_version = scope.version
            source.scope_schema = scope.schema_url
            source.scope_attributes = scrub(scope.attributes or None)
        if len(_sources) > _MAX_CACHED_SOURCES:
            _sources.clear()
        cached = _sources[key] = encode(source), resource, scope
    return cached[0]


def resource_attributes(resource: Resource) -> dict[str, Any]:
    """With their credentials masked: a resource may hold the process's command line."""
    attributes: dict[str, Any] = scrub(resource.attributes)
    for key, value in attributes.items():
        if isinstance(value, str):
            attributes[key] = MASK if holds_a_secret(key, value) else mask_credentials(value)
        elif isinstance(value, list) and all(isinstance(word, str) for word in value):
            attributes[key] = mask_words(value)
    return attributes


def _event(event: SdkEvent) -> Event:
    return Event(event.name, int(event.timestamp), dict(event.attributes or ()))


def _link(link: trace.Link) -> Link:
    target = link.context
    return Link(f"{target.trace_id:032x}", f"{target.span_id:016x}", dict(link.attributes or ()), target.is_remote)
