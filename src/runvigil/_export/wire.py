"""Queued spans as an OTLP request in protobuf's wire format.

The protobuf library makes three Python objects for each attribute, which is most of the CPU that an export takes.
Here an attribute is its value's bytes behind a header that is looked up. The tests hold the result to the stock
encoder's. The field numbers are those of `trace.proto`, `logs.proto` and `common.proto`, which are stable.
"""

import functools
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from runvigil._journal.format import ResourceAndScope, decode_queued_span
from runvigil._model.span import Link, SpanRecord
from runvigil.attributes import SCOPE

# OTLP's span flags: one bit says that it is known whether the parent is remote, and the next that it is.
_LOCAL_FLAGS = 0x100
_REMOTE_FLAGS = 0x300

_MAX_REMEMBERED = 8192

# Protobuf's wire types.
_VARINT = 0
_FIXED64 = 1
_BYTES = 2
_FIXED32 = 5


class _Varints(dict[int, bytes]):
    """Whole numbers in protobuf's form: seven bits a byte, the lowest first, with the top bit set if more follow."""

    def __missing__(self, number: int) -> bytes:
        if not -(2**63) <= number < 2**63:
            raise OverflowError("an integer does not fit in 64 bits")
        bits = number if number >= 0 else number + 2**64  # a negative number is written in two's complement
        encoded = _CONTINUED[bits & 0x7F] + self[bits >> 7]
        if bits < _MAX_REMEMBERED:
            self[number] = encoded
        return encoded


_CONTINUED = [bytes([0x80 | bits]) for bits in range(0x80)]
_varint = _Varints({number: bytes([number]) for number in range(0x80)}).__getitem__


def _tag(field: int, wire_type: int) -> bytes:
    return _varint(field << 3 | wire_type)


class _Prefixes(dict[tuple[int, int], bytes]):
    """What comes before text or a message, by its field and its size."""

    def __missing__(self, field_and_size: tuple[int, int]) -> bytes:
        if len(self) > _MAX_REMEMBERED:
            self.clear()
        field, size = field_and_size
        prefix = self[field_and_size] = _tag(field, _BYTES) + _varint(size)
        return prefix


_prefixes = _Prefixes()


def _field(field: int, content: bytes) -> bytes:
    """A field that holds text, bytes or a message."""
    return _prefixes[field, len(content)] + content


def _text(field: int, text: str | None) -> bytes:
    return _field(field, text.encode()) if text else b""


def _count(field: int, number: int) -> bytes:
    return _tag(field, _VARINT) + _varint(number) if number else b""


class _Attributes:
    """Encodes the attributes of one kind of message, where they have the number `field`."""

    def __init__(self, field: int) -> None:
        self._field = field
        # What comes before a value, by its type, its key and its size. Plain dicts are the quickest to look into.
        self._headers: dict[type, dict[str, dict[int, bytes]]] = {}
        self._header_count = 0

    def encode(self, attributes: Mapping[str, Any], start: bytes = b"") -> bytes:
        """`start` is put before them."""
        headers = self._headers
        parts = [start]
        for key, value in attributes.items():
            kind = type(value)
            try:
                content = value.encode() if kind is str else _ENCODERS[kind](value)
            except (KeyError, OverflowError):
                kind, content = _as_text(value)
            try:
                parts.append(headers[kind][key][len(content)])
            except KeyError:
                parts.append(self._new_header(kind, key, len(content)))
            parts.append(content)
        return b"".join(parts)

    def _new_header(self, kind: type, key: str, size: int) -> bytes:
        self._header_count += 1
        if self._header_count % _MAX_REMEMBERED == 0:
            self._headers.clear()
        in_value = _value_prefix(kind, size)
        in_pair = _text(1, key) + _prefixes[2, len(in_value) + size] + in_value
        header = _prefixes[self._field, len(in_pair) + size] + in_pair
        self._headers.setdefault(kind, {}).setdefault(key, {})[size] = header
        return header


_of_resource = _of_mapping = _Attributes(1)
_of_event = _of_scope = _Attributes(3)
_of_link = _Attributes(4)
_of_span = _Attributes(9)


def _array(values: list[object]) -> bytes:
    return b"".join([_field(1, _any_value(value)) for value in values])


def _any_value(value: object) -> bytes:
    kind = type(value)
    try:
        content = _ENCODERS[kind](value)
    except (KeyError, OverflowError):
        kind, content = _as_text(value)
    return _value_prefix(kind, len(content)) + content


def _as_text(value: object) -> tuple[type, bytes]:
    """For a value that OTLP has no type for."""
    return str, str(value).encode()


def _value_prefix(kind: type, size: int) -> bytes:
    if kind in _SIZED_FIELDS:
        return _prefixes[_SIZED_FIELDS[kind], size]
    return _NUMBER_TAGS.get(kind, b"")


# For each type: the bytes of a value, and the field of an `AnyValue` that holds them. None is an empty `AnyValue`.
_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    str: str.encode,
    bool: _varint,
    int: _varint,
    float: struct.Struct("<d").pack,
    list: _array,
    dict: _of_mapping.encode,
    bytes: bytes,
    type(None): lambda _: b"",
}
_SIZED_FIELDS: dict[type, int] = {str: 1, list: 5, dict: 6, bytes: 7}
_NUMBER_TAGS: dict[type, bytes] = {bool: _tag(2, _VARINT), int: _tag(3, _VARINT), float: _tag(4, _FIXED64)}


def encode_request(spans: Sequence[bytes]) -> bytes:
    """The `ExportTraceServiceRequest` for these encoded `QueuedSpan`s."""
    if not spans:
        return _field(1, b"")  # MLflow refuses a request with no resource, and some proxies an empty body
    groups: defaultdict[tuple[bytes, str], list[bytes]] = defaultdict(list)
    for queued in map(decode_queued_span, spans):
        encoded = _span(queued.span)
        groups[queued.source, queued.span.scope] += _prefixes[2, len(encoded)], encoded
    parts = []
    for (source, scope), group in groups.items():
        parts += _resource_spans(source, scope, group)
    return b"".join(parts)


def _resource_spans(encoded_source: bytes, scope_name: str, spans: list[bytes]) -> list[bytes]:
    """A resource with one scope. It stays in parts, since each joining would copy all the spans."""
    source = msgspec.msgpack.decode(encoded_source, type=ResourceAndScope)
    resource = _of_resource.encode(source.resource)
    scope = _text(1, scope_name) + _text(2, source.scope_version) + _of_scope.encode(source.scope_attributes or {})
    scope_spans = _field_in_parts(2, [_field(1, scope), *spans, _text(3, source.scope_schema)])
    return _field_in_parts(1, [_field(1, resource), *scope_spans, _text(3, source.resource_schema)])


def _field_in_parts(field: int, parts: list[bytes]) -> list[bytes]:
    return [_prefixes[field, sum(map(len, parts))], *parts]


# The fields of a span that always have the same size: its ids, and its kind, start, end and flags.
_pack_ids = struct.Struct("2s16s2s8s").pack
_TRACE_ID = _prefixes[1, 16]
_SPAN_ID = _prefixes[2, 8]
_pack_fixed_fields = struct.Struct("<cBcQcQ2sI").pack
_KIND = _tag(6, _VARINT)
_START = _tag(7, _FIXED64)
_END = _tag(8, _FIXED64)
_FLAGS = _tag(16, _FIXED32)
_pack_time = struct.Struct("<cQ").pack
_TIME = _tag(1, _FIXED64)
_UNSET_STATUS = _field(15, b"")


def _span(span: SpanRecord) -> bytes:
    flags = _REMOTE_FLAGS if span.remote_parent else _LOCAL_FLAGS
    kind = span.kind + 1  # OTLP's 0 is "unspecified"
    parts = [
        _pack_ids(_TRACE_ID, bytes.fromhex(span.trace_id), _SPAN_ID, bytes.fromhex(span.span_id)),
        _field(4, bytes.fromhex(span.parent_id or "")),
        _field(5, span.name.encode()),
        _pack_fixed_fields(_KIND, kind, _START, span.start, _END, span.end, _FLAGS, flags),
        _of_span.encode(span.attributes),
    ]
    for event in span.events:
        encoded = _of_event.encode(event.attributes, _pack_time(_TIME, event.time) + _event_name(event.name))
        parts.append(_prefixes[11, len(encoded)])
        parts.append(encoded)
    if span.links:
        parts += map(_link, span.links)
    if span.trace_state:
        parts.append(_text(3, span.trace_state))
    if any(span.dropped):
        parts += map(_count, (10, 12, 14), span.dropped)
    if span.status or span.status_text:
        parts.append(_field(15, _text(2, span.status_text) + _count(3, span.status)))
    else:
        parts.append(_UNSET_STATUS)
    return b"".join(parts)


@functools.lru_cache(maxsize=256)
def _event_name(name: str) -> bytes:
    return _text(2, name)


def _link(link: Link) -> bytes:
    ids = _field(1, bytes.fromhex(link.trace_id)) + _field(2, bytes.fromhex(link.span_id))
    flags = _REMOTE_FLAGS if link.remote else _LOCAL_FLAGS
    return _field(13, ids + _of_link.encode(link.attributes) + _tag(6, _FIXED32) + flags.to_bytes(4, "little"))


_of_log_record = _Attributes(6)


def encode_log_request(
    resource: Mapping[str, Any], event_name: str, records: Sequence[tuple[SpanRecord, int, Mapping[str, Any]]]
) -> bytes:
    """An `ExportLogsServiceRequest`. Each record has the span that it is about, its time and its attributes."""
    scope_logs = [_field(1, _text(1, SCOPE))]
    for span, time, attributes in records:
        parts = [
            _pack_time(_TIME, time),
            _field(5, _any_value(event_name)),  # the body
            _of_log_record.encode(attributes),
            _field(9, bytes.fromhex(span.trace_id)),
            _field(10, bytes.fromhex(span.span_id)),
            _pack_time(_tag(11, _FIXED64), time),  # when it was observed
            _text(12, event_name),
        ]
        scope_logs.append(_field(2, b"".join(parts)))
    return _field(1, _field(1, _of_resource.encode(resource)) + _field(2, b"".join(scope_logs)))
