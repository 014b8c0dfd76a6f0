"""The journal's files, format version 2.

A file is one line that names its kind and version, and then records: each a 4-byte little-endian length and that much
MessagePack. Fields are stored by position.

Version 2 adds `InnerSpans` and `Scored` to the history. Files of version 1 are read as they are. `runvigil forget` pads
a record that it has shortened with one more field, so the next new field needs a new version.
"""

import struct
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from runvigil._model.events import Event
from runvigil._model.scores import Score
from runvigil._model.span import Role, SpanRecord
from runvigil._model.totals import RunTotals

VERSION = 1  # of the outbox, and of the JSON files
HISTORY_VERSION = 2

Kind = Literal["history", "outbox"]


class FormatError(Exception):
    """A file is not one that this release can read."""


class ResourceAndScope(msgspec.Struct, array_like=True):
    """The resource and the rest of the instrumentation scope."""

    resource: dict[str, Any]
    resource_schema: str = ""
    scope_version: str | None = None
    scope_schema: str | None = None
    scope_attributes: dict[str, Any] | None = None


class QueuedSpan(msgspec.Struct, array_like=True, gc=False):
    """The one record of an outbox file: a span that waits to be sent."""

    source: bytes  # an encoded ResourceAndScope, which many spans share
    span: SpanRecord


class Header(msgspec.Struct, array_like=True, tag=0):
    """The first record of a history file."""

    instance: str
    pid: int
    time: int
    seq: int
    resource: dict[str, Any]
    attempt: str | None = None  # of the supervisor that started the process
    content: str | None = None  # the content setting, which that supervisor heeds when it quotes the process
    host: str | None = None


class SpanStarted(msgspec.Struct, array_like=True, tag=1, gc=False):
    """A span became tracked. A later history file repeats this for each span that is still open, with its events."""

    span: SpanRecord
    role: Role
    name: str
    tracked_parent_id: str | None
    root: bool  # no span above it in its process could own its calls
    totals: RunTotals
    progress_at: int
    progress: str
    events_dropped: int = 0


class EventAdded(msgspec.Struct, array_like=True, tag=2, gc=False):
    span_id: str
    event: Event
    progress_at: int  # 0 if the event is no progress


class Heartbeat(msgspec.Struct, array_like=True, tag=3):
    span_id: str | None
    time: int
    note: str


class SpanEnded(msgspec.Struct, array_like=True, tag=4, gc=False):
    """A whole span, with its events. Of a third-party span it holds our attributes and previews alone."""

    span: SpanRecord
    role: Role
    name: str  # of the agent, the model or the tool
    tracked_parent_id: str | None  # the nearest span above that the history holds too
    seq: int = 0
    ancestor_totals: dict[str, RunTotals] = {}  # of the open runs above, as they now stand; see carried_totals.py
    progress_at: int = 0
    progress: str = ""


class InnerSpans(msgspec.Struct, array_like=True, tag=5):
    """Spans that the history does not hold, such as an HTTP client's. A run in another process may be beneath one."""

    owners: dict[str, str]  # by the id of each, that of the nearest span above it that the history holds


class Scored(msgspec.Struct, array_like=True, tag=6):
    score: Score


Record = Header | SpanStarted | EventAdded | Heartbeat | SpanEnded | InnerSpans | Scored

pack_length = struct.Struct("<I").pack
encode = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder(Record).decode
decode_queued_span = msgspec.msgpack.Decoder(QueuedSpan).decode


def first_line(kind: Kind) -> bytes:
    version = HISTORY_VERSION if kind == "history" else VERSION
    return f"runvigil {kind} {version}\n".encode()


def framed(body: bytes) -> bytes:
    """A record as a file holds it: its length, and then itself."""
    return pack_length(len(body)) + body


def start_of(data: bytes, kind: Kind, name: object) -> int:
    """Where the records begin in a file that starts with `data`."""
    line = first_line(kind)
    if not line.startswith(data[: len(line)]) and not data.startswith(f"runvigil {kind} 1\n".encode()):
        found = data[:40].partition(b"\n")[0].decode(errors="replace")
        fix = "upgrade runvigil" if found.startswith(f"runvigil {kind} ") else "move it away"
        raise FormatError(f'{name} starts with {found!r}, and this runvigil reads "{line.decode().strip()}"; {fix}')
    return len(line)


def frames(data: bytes, at: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each whole record from `at`, with the offset after it. A torn last record is passed over."""
    while True:
        size = int.from_bytes(data[at : at + 4], "little")
        start = at + 4
        at = start + size
        if size == 0 or at > len(data):
            return
        yield data[start:at], at
