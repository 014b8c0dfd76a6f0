"""The tracer of our own spans, with a short way to start and end one that no other code is waiting to see."""

import contextlib
import threading
from collections import deque
from collections.abc import Sequence
from time import time_ns
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Span, Tracer, _Span
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, DEFAULT_ON
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import SpanContext, SpanKind

from runvigil._sdk.providers import processors_of
from runvigil._sdk.spans import SAMPLED

_START_SPAN = Tracer.start_span
_END = Span.end
_FRESH_FIELDS = {"_lock", "_attributes", "_events", "_links"}  # what the constructor makes anew for each span
_NO_ITEMS: deque[Any] = deque(maxlen=0)


class _LazyList(BoundedList):  # type: ignore[type-arg]
    """Few calls get an event or a link, so the list's storage is made when the first one comes."""

    dropped = 0
    _dq = _NO_ITEMS
    _lock: Any = contextlib.nullcontext()  # there is nothing to guard yet

    def __init__(self, maxlen: int | None) -> None:
        self._maxlen = maxlen

    def append(self, item: object) -> None:
        self.extend([item])

    def extend(self, seq: Sequence[object]) -> None:
        if self._dq is _NO_ITEMS:
            super().__init__(self._maxlen)
        super().extend(seq)


class OwnTracer:
    """A provider's tracer for one scope of ours. Make a new one when `serves` says so.

    Attributes:
        stock: the tracer that the provider gave.
        sole_processor: the provider's only processor, if that is of our type and no sampler looks at spans either.
    """

    __slots__ = ("_processors", "_provider", "_root_flags", "_sampler", "_shared_fields", "sole_processor", "stock")

    def __init__(self, provider: trace.TracerProvider, scope: str, processor_type: type) -> None:
        self.stock: Any = provider.get_tracer(scope)
        self._provider: Any = provider
        self._processors = processors_of(provider)
        self._sampler = getattr(provider, "sampler", None)
        self.sole_processor: Any = None
        self._shared_fields: dict[str, object] | None = None
        self._root_flags: tuple[object, ...] | None = None  # what follows the ids in the context of a root span
        is_alone = [type(processor) for processor in self._processors] == [processor_type]
        if is_alone and self._sampler in (DEFAULT_ON, ALWAYS_ON) and type(self.stock) is Tracer:
            self.sole_processor = self._processors[0]
            self._shared_fields = _shared_fields(self.stock)

    def serves(self, provider: Any) -> bool:
        """Whether this is the tracer of `provider`, and `sole_processor` is still true of it."""
        if provider is not self._provider:
            return False
        if self.sole_processor is None:
            return processors_of(provider) is self._processors
        processors = provider._active_span_processor._span_processors
        return processors is self._processors and provider.sampler is self._sampler

    def is_seen_by_us_alone(self, span: Any) -> bool:
        """Whether the SDK tells none but the `sole_processor` of `span`."""
        count_end = getattr(span, "_record_end_metrics", None)  # the SDK's metrics of its own spans
        if count_end is not None and count_end.__name__ != "noop":
            return False
        return self.sole_processor is not None and span._span_processor is self.stock.span_processor

    def learn_from(self, span: Any) -> None:
        """`span` is one that the SDK has started, and that `is_seen_by_us_alone`."""
        if span._parent is None and self._is_plain_for_roots():
            self._root_flags = span._context[2:]

    def start_root(self, name: str, kind: SpanKind, at: int | None) -> Span | None:
        """As `start_child`, for a span with no parent. The SDK starts the first, which shows what flags they get."""
        if self._root_flags is None or not self._is_plain_for_roots():
            return None
        return self._start(self.stock.id_generator.generate_trace_id(), self._root_flags, None, name, kind, at)

    def start_child(self, parent: Any, name: str, kind: SpanKind, at: int | None) -> Span | None:
        """As `Tracer.start_span`, for a `sole_processor` that the caller then tells. None if the SDK would do more.

        A stock sampler keeps the child of a span that it has kept.
        """
        context = parent._context
        if not context[3] & SAMPLED or not self.is_seen_by_us_alone(parent):
            return None
        return self._start(context[0], context[2:], context, name, kind, at)

    def end(self, span: Any, at: int | None) -> bool:
        """As `Span.end`, for a `sole_processor` that the caller then tells. False if it is left to `Span.end`."""
        if span._span_processor._span_processors is not self._processors or Span.end is not _END:
            return False
        end = time_ns() if at is None else at
        with span._lock:
            if span._end_time is not None:
                return False
            span._end_time = end
        return True

    def _is_plain_for_roots(self) -> bool:
        """Whether the tracer would keep every root span, and give each the same flags."""
        tracer = self.stock
        has_stock_parts = tracer.sampler is self._sampler and type(tracer.id_generator) is RandomIdGenerator
        return has_stock_parts and hasattr(tracer, "_is_enabled") and bool(tracer._is_enabled())

    def _start(
        self,
        trace_id: int,
        flags: tuple[object, ...],
        parent: SpanContext | None,
        name: str,
        kind: SpanKind,
        at: int | None,
    ) -> Span | None:
        if self._shared_fields is None or Tracer.start_span is not _START_SPAN:
            return None
        tracer = self.stock
        limits = tracer._span_limits
        span = object.__new__(_Span)
        fields = span.__dict__ = self._shared_fields.copy()
        fields["_name"] = name
        fields["_context"] = tuple.__new__(SpanContext, (trace_id, tracer.id_generator.generate_span_id(), *flags))
        fields["_parent"] = parent
        fields["_kind"] = kind
        fields["_resource"] = tracer.resource
        fields["_start_time"] = time_ns() if at is None else at
        fields["_lock"] = threading.Lock()
        max_length = limits.max_span_attribute_length
        fields["_attributes"] = BoundedAttributes(limits.max_span_attributes, None, False, max_length)
        fields["_events"] = _LazyList(limits.max_events)
        fields["_links"] = _LazyList(limits.max_links)
        return span


def _shared_fields(tracer: Any) -> dict[str, object] | None:
    """What each of the tracer's spans starts with. None if this SDK makes more for a span than we know how to."""

    def blank_span() -> Span:
        return _Span(
            "",
            trace.INVALID_SPAN_CONTEXT,
            sampler=tracer.sampler,
            resource=tracer.resource,
            span_processor=tracer.span_processor,
            instrumentation_info=tracer.instrumentation_info,
            limits=tracer._span_limits,
            instrumentation_scope=tracer._instrumentation_scope,
        )

    fields = dict(vars(blank_span()).items())  # an object's own dict is slower to copy, and to read from
    fresh = {name for name, value in vars(blank_span()).items() if value is not fields[name]}
    return fields if fresh == _FRESH_FIELDS else None
