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

    # A slot is the quickest place to read from and to write to, so each field that a call writes has one.
    __slots__ = (
        *("key", "scope", "start", "sampled", "defaults", "parent", "is_local_root", "ended_call_above", "ended"),
        *("is_tracked", "id", "tracked_parent_id", "role", "name", "run", "end", "call", "processor", "parsed"),
        *("start_record", "max_length", "is_being_counted", "is_in_outbox", "is_in_metrics", "was_reported"),
        *("redacted_name", "redacted_attributes", "copies", "labels", "local_root", "unrecorded", "is_late_call"),
    )

    is_annotated = True  # False where the provider has no `RunProcessor`, so the span gets none of our attributes
    exception_id_at_start = 0  # for a third-party run: the id of the exception being handled as it started, or of None

    # What `labels.py` notes as it starts.
    label_block: object = None
    given_labels: Mapping[str, object] = _NONE
    baggage_labels: Mapping[str, object] = _NONE

    # For the shared budgets: what a model call holds of them while it is open, and what it was charged.
    reservation: object = None
    charge: object = None

    enforces_budget: bool | None = None  # only our own runs have a say
    open_requests: dict[object, Callable[[], None]] | None = None  # the meter's, beneath it, and what ends each
    refusal: str | None = None  # why the meter refused a request beneath it
    refusals = 0  # how many requests were refused because of this run's budget

    def set_up(self, processor: "SpanOwner") -> None:
        """Fill the slots. It is no `__init__`, which takes longer to call."""
        self.processor = processor
        self.defaults = processor.settings
        self.parent = self.ended_call_above = self.tracked_parent_id = self.call = None
        self.is_local_root = self.is_tracked = self.ended = False
        self.id = self.name = ""
        self.role = "step"
        self.end = 0

        self.parsed: ParsedSpan | None = None  # our own spans say what they are; a dialect parses the others
        self.labels: Mapping[str, str] = _NONE  # once it is tracked
        self.start_record: SpanRecord | None = None  # the journal's, made outside the lock
        self.max_length: int | None = None  # the SDK's limit on its attributes' values, once it is about to be tracked
        self.is_late_call = False  # it is known to be a call only now, as it ends
        self.is_being_counted = False
        self.is_in_outbox = False  # so that an end which is retried after an interrupt is exported once
        self.is_in_metrics = False  # they have counted it
        self.was_reported = False  # the journal and the observers have been told of its end

        # What we wrote on one of our own spans. Anything else that is found there has yet to be redacted.
        self.redacted_name = ""
        self.redacted_attributes: dict[str, Any] | None = None
        self.copies: Mapping[str, Any] = _NONE  # those that are there for other viewers, and stay out of the history

        # For a span in another process to find its run here: the outermost open span above, and on that one, the spans
        # beneath it that the journal has not yet been told of.
        self.local_root: LiveSpan | None = None
        self.unrecorded: deque[LiveSpan] | None = None

    def release_memory(self) -> None:
        """An ended span may be remembered for a while, as the parent of another or as a recent call."""
        self.run.events = None
        self.parsed = None
        self.start_record = None
        self.redacted_attributes = None
        self.copies = _NONE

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
