"""The events of one of our runs, kept within the limits of a span."""

from collections import deque
from operator import attrgetter
from typing import Any

import msgspec

from runvigil._model.limits import cut_event_fields
from runvigil.attributes import SEQ

MAX_EVENTS = 10_000
MAX_BYTES = 2 * 2**20 - 160 * 1024  # the rest of a span's 2 MiB is for its attributes
_MIN_GAP_NS = 1000  # Jaeger orders events by the microsecond
_OTLP_BYTES_PER_FIELD = 12  # by how much an attribute may be larger in protobuf than in MessagePack
_MIN_BYTES_PER_FIELD = 21  # so that a span stays under the 100,000 fields that Jaeger's Badger store accepts
_MAX_UNMEASURED = 32
_attributes_of = attrgetter("attributes")
_encode = msgspec.msgpack.Encoder().encode


class Event(msgspec.Struct, array_like=True, gc=False):
    name: str
    time: int  # nanoseconds since the epoch
    attributes: dict[str, Any]


class EventLog:
    """Past the limits it keeps the first events, the last ones, and those that are evidence for the run's bucket."""

    __slots__ = ("_bytes", "_dropped", "_head", "_latest", "_tail", "evidence_seqs", "last_time", "max_length")

    def __init__(self, start: int, dropped: int = 0) -> None:
        self.max_length: int | None = None  # of a field's value
        self.last_time = start - _MIN_GAP_NS
        self.evidence_seqs: set[int] = set()
        self._head: list[Event] = []  # these are never dropped
        self._tail: deque[tuple[Event, int]] = deque()  # each with its size
        self._latest: list[Event] = []  # not yet measured, since it is much quicker to measure many at once
        self._bytes = 0
        self._dropped = dropped

    def add(self, event: Event) -> None:
        """The event's time is moved forward if need be, so that a viewer shows the events in order."""
        earliest = self.last_time + _MIN_GAP_NS
        if event.time < earliest:
            event.time = earliest
        self.last_time = event.time
        if self.max_length is not None:
            cut_event_fields(event.attributes, self.max_length)
        self._latest.append(event)
        if len(self._latest) >= _MAX_UNMEASURED:
            self._place_latest()

    @property
    def dropped(self) -> int:
        self._place_latest()
        return self._dropped

    def events(self) -> list[Event]:
        self._place_latest()
        return self._head + [event for event, _ in self._tail]

    def _place_latest(self) -> None:
        latest = self._latest
        if latest and not self._tail and self._head_has_room(len(latest), size := _size_of(latest)):
            self._bytes += size
            self._head += latest
            del latest[:]  # no call lies between, so an interrupt cannot leave them in both
        while latest:
            size = _size_of(latest[:1])
            fits_in_head = not self._tail and self._head_has_room(1, size)
            if not latest:  # a signal handler has logged an event meanwhile, and placed them all
                return
            event = latest[0]
            del latest[0]
            self._bytes += size
            if fits_in_head:
                self._head.append(event)
            else:
                self._tail.append((event, size))
                self._drop_oldest()

    def _head_has_room(self, count: int, size: int) -> bool:
        return len(self._head) + count <= MAX_EVENTS // 2 and self._bytes + size < MAX_BYTES // 2

    def _drop_oldest(self) -> None:
        while len(self._tail) > 1 and (len(self._head) + len(self._tail) > MAX_EVENTS or self._bytes > MAX_BYTES):
            oldest, size = self._tail.popleft()
            if oldest.attributes[SEQ] in self.evidence_seqs:
                self._head.append(oldest)
            else:
                self._bytes -= size
                self._dropped += 1


def _size_of(events: list[Event]) -> int:
    """What they take up in an OTLP span, at most."""
    fields = sum(map(len, map(_attributes_of, events))) + len(events)
    return max(len(_encode(events)) + _OTLP_BYTES_PER_FIELD * fields, _MIN_BYTES_PER_FIELD * fields)
