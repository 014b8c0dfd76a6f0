"""A live SDK span as the aggregator holds it, and the interfaces of those who are told about it."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from opentelemetry.sdk.trace import ReadableSpan

from runvigil import _dialects, _sdk
from runvigil._aggregation.state import SpanState
from runvigil._config import Settings
from runvigil._model.events import Event
from runvigil._model.parsed import ParsedSpan
from runvigil._model.scores import Score
from runvigil._model.span import SpanRecord
from runvigil._redaction.handed import HandedContent
from runvigil.attributes import INPUT, OUTPUT, SCOPE

_NONE: Mapping[str, Any] = MappingProxyType({})


class LiveSpan(weakref.ref[ReadableSpan], SpanState):
    """Calling it gives the SDK's span, or None. The reference is weak, so a span that never ends leaks nothing."""

    # Every step reads these, and a slot is the quickest place to read from. `SpanTracker.register` fills them.
    __slots__ = ("ended", "id", "is_tracked", "key", "name", "parent", "processor", "role", "run", "scope")

    processor: "SpanOwner"
    parsed: ParsedSpan | None = None  # our own spans say what they are; a dialect parses the others when they end
    is_annotated = True  # False where the provider has no `RunProcessor`, so the span gets none of our attributes
    exception_id_at_start = 0  # for a third-party run: the id of the exception being handled as it started, or of None
    start_record: SpanRecord | None = None  # the journal's, made outside the lock
    max_length: int | None = None  # the SDK's limit on its attributes' values, once it is about to be tracked
    is_late_call = False  # it is known to be a call only now, as it ends
    is_being_counted = False
    is_in_outbox = False  # so that an end which is retried after an interrupt is exported once
    is_in_metrics = False  # they have counted it
    was_reported = False  # the journal and the observers have been told of its end
    # What we wrote on one of our own spans. Anything else that is found there has yet to be redacted.
    redacted_name = ""
    redacted_attributes: dict[str, Any] | None = None
    copies: Mapping[str, Any] = _NONE  # the attributes that are there for other viewers, and stay out of the history

    # What `labels.py` notes as it starts, and the labels that it has once it is tracked.
    label_block: object = None
    given_labels: Mapping[str, object] = _NONE
    baggage_labels: Mapping[str, object] = _NONE
    labels: Mapping[str, str] = _NONE

    # For a span in another process to find its run here: the outermost open span above, and on that one, the spans
    # beneath it that the journal has not yet been told of.
    local_root: "LiveSpan | None" = None
    unrecorded: "deque[LiveSpan] | None" = None

    # For the shared budgets: what a model call holds of them while it is open, and what it was charged.
    reservation: object = None
    charge: object = None

    enforces_budget: bool | None = None  # only our own runs have a say
    open_requests: dict[object, Callable[[], None]] | None = None  # the meter's, beneath it, and what ends each
    refusal: str | None = None  # why the meter refused a request beneath it
    refusals = 0  # how many requests were refused because of this run's budget

    def handed_content(self) -> HandedContent | None:
        """Where content that is not kept goes, so that errors can be cleared of it. None if content is kept."""
        if self.processor.settings.content != "none":
            return None
        root = self
        while root.parent is not None:
            root = root.parent
        handed: HandedContent = vars(root).get("_handed") or vars(root).setdefault("_handed", HandedContent())
        return handed

    def is_budget_enforced(self) -> bool:
        span: LiveSpan | None = self
        while span is not None:
            if span.enforces_budget is not None:
                return span.enforces_budget
            span = span.parent
        return self.processor.settings.enforce_budget

    def end_open_requests(self) -> None:
        """Call this before a run ends. A stream that nobody has read to its end or closed would otherwise be missed."""
        if self.open_requests is not None:
            for end_request in list(self.open_requests.values()):
                end_request()

    def processor_number(self) -> int:
        return self.processor.number

    def current_side_thread(self) -> int | None:
        thread = threading.get_ident()
        return None if thread == threading.main_thread().ident else thread

    def previews(self, sdk_span: ReadableSpan) -> tuple[str | None, str | None]:
        """The span's input and output, as far as the content setting allows."""
        attributes = _sdk.attributes_of(sdk_span)
        if self.scope == SCOPE:  # they are redacted and cut already
            return attributes.get(INPUT), attributes.get(OUTPUT)
        return _dialects.previews(self.scope, attributes, self.processor.settings)


ObserverMethod = Literal[
    "on_start", "on_call_replaced", "on_end", "on_abandoned", "on_untracked_end", "on_score", "close"
]


class Observer:
    """Told about spans on the agent's thread, with no lock held. Be quick, and never wait on the network."""

    def on_start(self, span: LiveSpan) -> None:
        """A span became tracked: it is a run or a call, or has one beneath it. The spans above it came first.

        A tool call beneath another span is not announced.
        """

    def on_call_replaced(self, span: LiveSpan) -> None:
        """The span's call was counted, and is taken back, because a better report of it has ended."""

    def on_end(self, span: LiveSpan, sdk_span: ReadableSpan) -> None:
        """A tracked span ended, and has all our attributes."""

    def on_abandoned(self, span: LiveSpan) -> None:
        """A tracked span will never end, as when it was garbage-collected."""

    def on_untracked_end(self, sdk_span: ReadableSpan) -> None:
        """Any other span ended."""

    def on_score(self, score: Score) -> None:
        """A span that has ended holds a score."""

    def flush(self, timeout: float) -> bool:
        """The provider's `force_flush` was called. Return False if anything could not be sent."""
        return True

    def close(self) -> None:
        """The provider is shutting down."""


class SpanJournal(Protocol):
    """Staging only queues a record, and `write_staged` writes it. The `record_` methods do both.

    Starts, events and heartbeats are staged under the core's lock, so that they are in the order of `seq`.
    """

    @property
    def stage_event(self) -> Callable[[LiveSpan, Event, bool], None]: ...

    @property
    def stage_heartbeat(self) -> Callable[[LiveSpan | None, str], None]: ...

    @property
    def stage_start(self) -> Callable[[LiveSpan], None]: ...

    @property
    def write_staged(self) -> Callable[[], None]: ...

    def note_start(self, span: LiveSpan) -> None: ...

    def prepare_start(self, span: LiveSpan) -> None: ...

    def stage_end(self, span: LiveSpan, sdk_span: ReadableSpan) -> None: ...

    def record_untracked_end(self, sdk_span: ReadableSpan) -> None: ...

    def record_score(self, score: Score) -> None: ...

    def record_abandoned(self, span: LiveSpan) -> None: ...


class PlannedCall(NamedTuple):
    """What is known of a model call before it is made."""

    model: str
    provider: str | None
    max_tokens: int | None = None  # the request's limit on the output
    text_bytes: int | None = None  # the size of the request, without its attachments
    is_reserved_later: bool = False  # by the meter, which will know more


class SharedBudgets(Protocol):
    def admit(self, call: PlannedCall, labels: Mapping[str, str]) -> tuple[object, str | None]: ...


class SpanOwner(Protocol):
    """The `RunProcessor` that saw a span start."""

    number: int
    settings: Settings
    journal: SpanJournal | None
    budgets: SharedBudgets | None
    observers: tuple[Observer, ...]

    def on_end(self, span: ReadableSpan) -> None: ...
