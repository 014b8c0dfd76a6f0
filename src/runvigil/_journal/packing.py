"""Making a span's record fit for the outbox, or for the history."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from runvigil import _dialects
from runvigil import attributes as names
from runvigil._config import Settings
from runvigil._guard import reraise_interrupt
from runvigil._journal.format import QueuedSpan, encode
from runvigil._model.events import Event
from runvigil._model.span import Link, SpanRecord
from runvigil._redaction.rendering import render
from runvigil._redaction.values import VALUE_BYTES, redact_name, redact_summary, safe_name
from runvigil._text import cut, encodable

_MAX_SPAN_BYTES = 3 * 2**20  # gRPC refuses a request over 4 MiB
_SHRINKING_LIMITS = (_MAX_SPAN_BYTES, 256 * 1024, VALUE_BYTES, 256)  # for one value, tried until the span fits
_MAX_DEPTH = 8
_NAMING_ATTRIBUTES = (names.OPERATION, names.AGENT_NAME, names.CONVERSATION_ID, names.PROVIDER, names.REQUEST_MODEL)


def pack(source: bytes, span: SpanRecord) -> bytes:
    """An encoded `QueuedSpan`. A value that would make the exporter fail is cleaned, and a huge span is cut."""
    has_nested_values = dict in map(type, span.attributes.values())
    try:
        if not has_nested_values and len(packed := encode(QueuedSpan(source, span))) < _MAX_SPAN_BYTES:
            return packed
    except (ValueError, TypeError, OverflowError, RecursionError):
        reraise_interrupt()
    for max_bytes in _SHRINKING_LIMITS:
        packed = encode(QueuedSpan(source, scrubbed(span, max_bytes)))
        if len(packed) < _MAX_SPAN_BYTES:
            break
    return packed


def summary_of(span: SpanRecord, settings: Settings) -> SpanRecord:
    """What the history keeps of a third-party span: our attributes, its names, and previews by our content setting."""
    kept = _summary_of_attributes(span.scope, dict(span.attributes), settings) if span.attributes else {}
    status_text = redact_summary(span.status_text, settings) if span.status_text else None
    return replace(span, name=safe_name(span.name), attributes=kept, events=[], status_text=status_text, links=[])


def _summary_of_attributes(scope: str, attributes: dict[str, Any], settings: Settings) -> dict[str, Any]:
    kept = {safe_name(key): scrub(attributes[key], depth=1) for key in attributes if key.startswith("runvigil.")}
    for key in _NAMING_ATTRIBUTES:
        if key in attributes:
            kept[key] = safe_name(attributes[key])
    if names.CONVERSATION_ID not in kept and (session := _dialects.session_of(attributes)):
        kept[names.SESSION] = session
    for key in (names.CONVERSATION_ID, names.SESSION):
        if key in kept:
            kept[key] = redact_name(kept[key], settings)
    previews = _dialects.previews(scope, attributes, settings)
    for key, preview in zip((names.INPUT, names.OUTPUT), previews, strict=True):
        kept.pop(key, None)
        if preview is not None:
            kept[key] = preview
    return kept


def scrubbed(span: SpanRecord, max_bytes: int = VALUE_BYTES) -> SpanRecord:
    """A copy that can be encoded, with no value longer than `max_bytes`."""
    events = [Event(safe_name(event.name), event.time, scrub(event.attributes, max_bytes)) for event in span.events]
    links = [Link(link.trace_id, link.span_id, scrub(link.attributes, max_bytes), link.remote) for link in span.links]
    return replace(
        span,
        name=scrub(span.name, max_bytes),
        scope=safe_name(span.scope),
        attributes=scrub(span.attributes, max_bytes),
        events=events,
        status_text=scrub(span.status_text, max_bytes),
        links=links,
    )


def scrub(value: object, max_bytes: int = VALUE_BYTES, depth: int = 0) -> Any:
    """`value` in the exact types that OTLP has, cut to size."""
    if type(value) is str and len(value) <= max_bytes and value.isascii() and "\x00" not in value:
        return value
    if isinstance(value, str):
        start = str.__str__(value)[: max_bytes + 1]
        return cut(encodable(start), max_bytes, len(value))
    if isinstance(value, bytes):
        return value[:max_bytes]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, Mapping) and depth < _MAX_DEPTH:
        return {safe_name(key): scrub(item, max_bytes, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return [scrub(item, max_bytes, depth + 1) for item in value[:max_bytes]]
    return scrub(render(value, max_bytes), max_bytes)
