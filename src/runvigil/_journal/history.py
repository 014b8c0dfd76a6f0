"""The history's records, in order, and when a new segment begins. It runs under the core's lock, and only queues."""

import functools
import time
from collections.abc import Callable
from typing import Any

import msgspec

from runvigil._config import Settings
from runvigil._guard import warn_once
from runvigil._journal.carried_totals import ALWAYS_RESTATED, TotalsChange, has_totals_on_record
from runvigil._journal.format import (
    EventAdded,
    Header,
    Heartbeat,
    InnerSpans,
    Scored,
    SpanEnded,
    SpanStarted,
    encode,
    framed,
)
from runvigil._journal.packing import scrubbed
from runvigil._journal.segments import SegmentWriter
from runvigil._journal.write_queue import WriteQueue
from runvigil._model.events import Event
from runvigil._model.scores import Score
from runvigil._model.span import SpanRecord
from runvigil._model.totals import RunTotals
from runvigil._processor.live_span import LiveSpan
from runvigil.attributes import SEQ

_MAX_SEGMENT_BYTES = 8 * 2**20
_MAX_SEGMENT_SECONDS = 86400.0
# How much one recording call restates for other spans. It stops after the span that passes either limit.
_RESTATE_BYTES = 64 * 1024
_RESTATE_SPANS = 16

# Most spans start with these, and their three decimals take longer to encode than all the rest of the record.
_NO_TOTALS = RunTotals()
_ENCODED_NO_TOTALS: Any = msgspec.Raw(encode(_NO_TOTALS))


class _OpenSpan(msgspec.Struct):
    span: LiveSpan
    record: SpanRecord
    last_restated_seq: int = 0  # the events up to this one were written with the span itself
    totals: RunTotals | None = None  # as a reader of the history has them


class History:
    """A segment restates the spans that were open when it began, so that older segments can be deleted.

    Restating them all at once would pause the agent. So a span is restated before the first record that concerns it,
    and each record also restates a few of the others. Until all are done, recovery reads the earlier segment too.
    """

    def __init__(
        self, settings: Settings, segments: SegmentWriter, queue: WriteQueue, header: Callable[[], Header]
    ) -> None:
        self._segments = segments
        self._queue = queue
        self._header = header
        self._segment_bytes = min(_MAX_SEGMENT_BYTES, settings.max_size // 16)
        self._segment_seconds = min(_MAX_SEGMENT_SECONDS, settings.max_age / 4)
        self._open: dict[str, _OpenSpan] = {}  # by id, parents before their children
        self._to_restate: dict[str, _OpenSpan] = {}
        self._is_rotating = False
        self._room = 0
        self._restated_bytes = 0
        self._began_at = 0.0

    @property
    def has_open_spans(self) -> bool:
        return bool(self._open)

    @property
    def is_rotating(self) -> bool:
        return self._is_rotating and self._segments.is_recording

    def is_open(self, span: LiveSpan) -> bool:
        entry = self._open.get(span.id)
        return entry is not None and entry.span is span

    def start(self, span: LiveSpan) -> None:
        if span.start_record is None:
            return
        is_recording = self._prepare_for(span.parent)
        entry = self._open[span.id] = _OpenSpan(span, span.start_record)
        if is_recording:
            self._room -= self._queue.stage_record(_encode_start(entry))

    def add_event(self, span: LiveSpan, event: Event, is_progress: bool) -> None:
        entry = self._open.get(span.id)
        if entry is not None and self._prepare_for(span) and event.attributes[SEQ] > entry.last_restated_seq:
            progress_at = span.run.progress_at if is_progress else 0
            self._room -= self._queue.stage_record(encode(EventAdded(span.id, event, progress_at)))

    def add_heartbeat(self, span: LiveSpan | None, note: str) -> None:
        if self._prepare_for(span):
            span_id = None if span is None else span.id
            self._room -= self._queue.stage_record(encode(Heartbeat(span_id, time.time_ns(), note)))

    def add_score(self, score: Score) -> None:
        if self._prepare_for(None):
            self._room -= self._queue.stage_record(encode(Scored(score)))

    def add_inner_spans(self, root: LiveSpan) -> None:
        """Record the untracked spans that have started beneath a tracked local root since the last call."""
        owners = {}
        while root.unrecorded:
            span = root.unrecorded.popleft()
            owner = span
            while not owner.is_tracked and owner.parent is not None:
                owner = owner.parent
            if owner is not span and owner.is_tracked:
                owners[span.key[1].to_bytes(8).hex()] = owner.id
        if owners and self._prepare_for(None):
            self._room -= self._queue.stage_record(encode(InnerSpans(owners)))

    def end(self, span: LiveSpan, ended: SpanEnded) -> None:
        if not self._prepare_for(span.parent):
            self._remove(span)
            return
        on_record = [] if span.role == "step" else self._restate_totals_above(span, ended.ancestor_totals)
        record = framed(_encode_span(ended))
        self._room -= len(record)
        self._to_restate.pop(span.id, None)
        self._queue.stage_and_remove(record, self._open, span.id)
        for entry, totals in on_record:
            entry.totals = totals

    def take_snapshots(self, only: LiveSpan | None) -> bytes:
        """Remove all open spans, or `only` one, to end them by force. Returns their records so far, parents first."""
        if only is None:
            entries = list(self._open.values())
        elif self.is_open(only):
            self._prepare_for(only.parent)
            entries = [self._open[only.id]]
        else:
            return b""
        snapshots = b"".join(framed(_encode_start(entry)) for entry in entries)
        for entry in entries:
            self._remove(entry.span)
        return snapshots

    def open_spans(self) -> list[SpanStarted]:
        """As they stand now, parents first, and without their events."""
        return [_started(entry, entry.span.run.totals.snapshot()) for entry in self._open.values()]

    def add_forced_end(self, ended: SpanEnded) -> None:
        if self._prepare_for(None):
            self._room -= self._queue.stage_record(_encode_span(ended))

    def maintain(self) -> None:
        """Go on with a rotation, and retire a segment that is old, so that retention can delete it in time."""
        for root in [entry.span for entry in list(self._open.values()) if entry.span.unrecorded]:
            self.add_inner_spans(root)
        if self.is_rotating:
            self._restate_some()
        elif self._segments.is_recording and time.monotonic() - self._began_at > self._segment_seconds:
            self._room = 0
            self._restated_bytes = 0
            self.end_segment_if_idle()

    def end_segment_if_idle(self) -> None:
        if not self._open:
            self._segments.is_recording = False
            self._queue.stage_action(self._segments.end_segment)

    def _prepare_for(self, span: LiveSpan | None) -> bool:
        """Make the segment ready for a record that concerns `span`. False if there is no history to write."""
        segments = self._segments
        if self._queue.total_bytes > self._queue.full_at:
            self._give_up_segment()
            return False
        if not segments.is_recording:
            if time.monotonic() < segments.retry_at:
                return False
            self._begin_segment()
        # A segment has room for at least as much as it restated, so restating stays a bounded share of the work.
        elif self._room <= 0 and not self._is_rotating and self._segment_bytes - self._room >= self._restated_bytes:
            self._begin_segment()
        if self._is_rotating:
            self._restate_with_ancestors(span)
            self._restate_some()
        return True

    def _restate_totals_above(
        self, span: LiveSpan, restated: dict[str, RunTotals]
    ) -> list[tuple[_OpenSpan, RunTotals]]:
        """Put into `restated` the totals that a reader cannot work out. Returns all that it will then have."""
        parent = span.parent
        if parent is not None and parent.parent is None and parent.is_local_root:  # as for most calls
            entry = None if parent.ended else self._open.get(parent.id)
            if entry is None or entry.totals is None:
                return []
            totals = restated[parent.id] = parent.run.totals.snapshot()
            return [(entry, totals)]
        on_record = []
        source: tuple[RunTotals, RunTotals] | None = None  # the old and the new totals of the last restated span
        change = None
        beneath = span
        for ancestor, _ in span.open_ancestors():
            entry = self._open.get(ancestor.id)
            if entry is None or beneath.tracked_parent_id != ancestor.id:  # a reader's way up ends here
                source = None
            beneath = ancestor
            if entry is None or entry.totals is None or not has_totals_on_record(ancestor.role, ancestor.is_local_root):
                continue
            # The index reads a root's totals from the record itself.
            if source is not None and len(restated) >= ALWAYS_RESTATED and not ancestor.is_local_root:
                change = change or TotalsChange(*source)
                carried = change.applied_to(entry.totals)
                if carried == ancestor.run.totals:
                    on_record.append((entry, carried))
                    continue
            totals = restated[ancestor.id] = ancestor.run.totals.snapshot()
            on_record.append((entry, totals))
            source = entry.totals, totals
            change = None
        return on_record

    def _remove(self, span: LiveSpan) -> None:
        self._open.pop(span.id, None)
        self._to_restate.pop(span.id, None)

    def _begin_segment(self) -> None:
        header = framed(encode(self._header()))
        self._to_restate = self._open.copy()
        self._is_rotating = True
        self._room = self._segment_bytes
        self._restated_bytes = 0
        self._began_at = time.monotonic()
        self._segments.is_recording = True
        self._queue.stage_action(functools.partial(self._segments.start_segment, header))

    def _give_up_segment(self) -> None:
        if self._segments.is_recording:
            self._segments.is_recording = False
            self._queue.stage_action(self._segments.end_segment)
            warn_once("stalled disk", "runvigil: the journal's disk has stalled; reports will lack what happens now")

    def _restate_with_ancestors(self, span: LiveSpan | None) -> None:
        chain = []
        while span is not None:
            if span.id in self._to_restate:
                chain.append(span.id)
            span = span.parent
        for span_id in reversed(chain):
            self._restate(span_id)

    def _restate_some(self) -> None:
        enough = self._restated_bytes + _RESTATE_BYTES
        for _ in range(_RESTATE_SPANS):
            if self._to_restate and self._restated_bytes < enough:
                self._restate(next(iter(self._to_restate)))
        if not self._to_restate:
            self._is_rotating = False
            self._queue.stage_action(self._segments.finish_rotation)

    def _restate(self, span_id: str) -> None:
        entry = self._to_restate.get(span_id)
        if entry is not None:
            self._restated_bytes += self._queue.stage_record(_encode_start(entry))
            self._to_restate.pop(span_id, None)


def _started(entry: _OpenSpan, totals: RunTotals) -> SpanStarted:
    span = entry.span
    run = span.run
    return SpanStarted(
        entry.record,
        span.role,
        span.name,
        span.tracked_parent_id,
        span.is_local_root,
        totals,
        run.progress_at,
        run.progress,
    )


def _encode_start(entry: _OpenSpan) -> bytes:
    run = entry.span.run
    if run.totals == _NO_TOTALS:
        entry.totals = _NO_TOTALS
        started = _started(entry, _ENCODED_NO_TOTALS)
    else:
        entry.totals = run.totals.snapshot()
        started = _started(entry, entry.totals)
    if run.events is not None and (events := run.events.events()):
        entry.record.events = events
        entry.last_restated_seq = events[-1].attributes[SEQ]
        started.events_dropped = run.events.dropped
    return _encode_span(started)


def _encode_span(record: SpanStarted | SpanEnded) -> bytes:
    try:
        return encode(record)
    except (ValueError, TypeError, OverflowError, RecursionError):  # other code set a bad attribute on a span of ours
        record.span = scrubbed(record.span)
        return encode(record)
