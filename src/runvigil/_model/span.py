"""A span as plain data, and the part of any span that a dialect reads."""

from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal, Protocol

import msgspec

from runvigil._model.events import Event

# A "step" is any other span above a run or a call. A "graph" is a step that becomes a run if it is the outermost span
# of its instrumentation and has model calls beneath it.
Role = Literal["run", "model", "tool", "graph", "step"]
Attributes = Mapping[str, Any]

# OTLP's status codes.
STATUS_UNSET: Final = 0
STATUS_OK: Final = 1
STATUS_ERROR: Final = 2

SAMPLED_FLAG: Final = 1


class EventView(Protocol):
    """A span event: the SDK's, or our own `Event`."""

    @property
    def name(self) -> str: ...

    @property
    def attributes(self) -> Attributes | None: ...


class SpanView(Protocol):
    """What a dialect reads. A `SpanRecord` is one, and so is the adapter of a live SDK span."""

    @property
    def name(self) -> str: ...

    @property
    def scope(self) -> str:
        """The name of the instrumentation scope."""

    @property
    def attributes(self) -> Attributes: ...

    @property
    def events(self) -> Iterable[EventView]: ...

    @property
    def status(self) -> int: ...

    @property
    def status_text(self) -> str | None: ...


class Link(msgspec.Struct, array_like=True):
    trace_id: str
    span_id: str
    attributes: dict[str, Any]
    remote: bool = False


class SpanRecord(msgspec.Struct, array_like=True, gc=False):
    """A whole span. Ids are hex, and times are nanoseconds since the epoch.

    The journal stores the fields by position, so a new one goes at the end, with a default.
    """

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    scope: str
    start: int
    end: int
    attributes: dict[str, Any]
    events: list[Event] = []
    status: int = STATUS_UNSET
    status_text: str | None = None
    kind: int = 0  # the value of the SDK's SpanKind
    flags: int = SAMPLED_FLAG
    remote_parent: bool = False
    trace_state: str = ""
    links: list[Link] = []
    dropped: tuple[int, int, int] = (0, 0, 0)  # attributes, events and links that the SDK's limits dropped

    @property
    def sampled(self) -> bool:
        return bool(self.flags & SAMPLED_FLAG)
