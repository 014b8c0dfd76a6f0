"""Turns queued spans back into the SDK's, for an exporter that is not ours."""

import functools

import msgspec
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SpanEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from runvigil import _sdk
from runvigil._journal.format import ResourceAndScope, decode_queued_span
from runvigil._model.span import Link

_KINDS = {kind.value: kind for kind in SpanKind}
_UNSET = Status()


def decode_span(encoded: bytes) -> ReadableSpan:
    """The SDK span for an encoded `QueuedSpan`."""
    queued = decode_queued_span(encoded)
    record = queued.span
    resource, scope = _decode_source(queued.source, record.scope)
    trace_id = int(record.trace_id, 16)
    flags = TraceFlags(record.flags)
    state = TraceState.from_header([record.trace_state]) if record.trace_state else None
    status = Status(StatusCode(record.status), record.status_text) if record.status else _UNSET
    parent = None
    if record.parent_id:
        parent = SpanContext(trace_id, int(record.parent_id, 16), record.remote_parent, flags)
    span = _sdk.StoredSpan(
        name=record.name,
        context=SpanContext(trace_id, int(record.span_id, 16), is_remote=False, trace_flags=flags, trace_state=state),
        parent=parent,
        resource=resource,
        attributes=record.attributes,
        events=[SpanEvent(event.name, event.attributes, event.time) for event in record.events],
        links=[_sdk_link(link) for link in record.links],
        kind=_KINDS[record.kind],
        status=status,
        start_time=record.start,
        end_time=record.end,
        instrumentation_scope=scope,
    )
    span.dropped = record.dropped
    return span


def _sdk_link(link: Link) -> trace.Link:
    return trace.Link(SpanContext(int(link.trace_id, 16), int(link.span_id, 16), link.remote), link.attributes)


@functools.lru_cache(maxsize=256)
def _decode_source(encoded_source: bytes, scope: str) -> tuple[Resource, InstrumentationScope]:
    source = msgspec.msgpack.decode(encoded_source, type=ResourceAndScope)
    return (
        Resource(source.resource, source.resource_schema),
        InstrumentationScope(scope, source.scope_version, source.scope_schema, source.scope_attributes),
    )
