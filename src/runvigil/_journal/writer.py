"""`Journal`: writes down what the processor sees, before the call that caused it returns."""

import functools
import os
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Protocol

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from runvigil import _sdk
from runvigil import attributes as names
from runvigil._config import Settings
from runvigil._journal import conversion
from runvigil._journal.format import VERSION, Header, SpanEnded, SpanStarted, decode_record, frames
from runvigil._journal.history import History
from runvigil._journal.layout import MetricsMeta, ProcessMeta
from runvigil._journal.outbox import Outbox
from runvigil._journal.packing import pack, summary_of
from runvigil._journal.reader import replay
from runvigil._journal.segments import SegmentWriter
from runvigil._journal.unreported import ReportMark, write_mark
from runvigil._journal.write_queue import WriteQueue
from runvigil._model.hosts import host_name
from runvigil._model.labels import label_attributes
from runvigil._model.limits import cut_attributes
from runvigil._model.outcome import Termination
from runvigil._model.scores import Score
from runvigil._model.span import SAMPLED_FLAG, SpanRecord
from runvigil._model.target import ExportTarget
from runvigil._processor.live_span import LiveSpan
from runvigil._processor.supervision import Stop, own_stop
from runvigil._processor.tracker import tracker

_UNTRACKED_MAX_WAIT = 0.05  # seconds for which a span that is no agent's waits on another thread's write
_MAX_UNRECORDED = 512
_OWN_SCOPES = (names.SCOPE, names.METER_SCOPE)  # their spans are redacted already, so the history keeps them whole


class ExportPlan(Protocol):
    """What the journal needs to know about who exports."""

    @property
    def destination(self) -> ExportTarget | None: ...

    @property
    def exports_all_spans(self) -> bool:
        """We export all spans. Otherwise only the runs that we had to end ourselves."""


class Journal:
    """The history gets runs and calls. The outbox gets the spans that we are to export.

    Attributes:
        drops: the spans that will never be delivered, by reason.
        describe_metrics: says how the process reports metrics, if it does.
    """

    def __init__(self, settings: Settings, resource: Callable[[], Resource], plan: Callable[[], ExportPlan]) -> None:
        self.drops: Counter[str] = Counter()
        self.describe_metrics: Callable[[], MetricsMeta | None] = lambda: None
        self.segments = SegmentWriter(settings, self._meta)
        self.queue = WriteQueue(self.segments)
        self.history = History(settings, self.segments, self.queue, self._header)
        self.outbox = Outbox(self.segments, self.drops)
        self.stage_start = self.history.start
        self.stage_event = self.history.add_event
        self.stage_heartbeat = self.history.add_heartbeat
        self.write_staged = self.queue.write
        self._resource = resource
        self._plan = plan
        self._home = settings.home
        self._content = settings.content
        self._mark = f"_runvigil_{os.urandom(4).hex()}"

    def note_start(self, span: LiveSpan) -> None:
        """`span` is another library's. It may never be tracked, and yet be the parent of a run in another process."""
        parent = span.parent
        if parent is None:
            return
        root = parent.local_root
        if root is None or root.ended:
            root, _ = (span.open_ancestors() or [(parent, True)])[-1]
        span.local_root = root
        if root.unrecorded is None:
            root.unrecorded = deque(maxlen=_MAX_UNRECORDED)
        root.unrecorded.append(span)
        if root.is_tracked and len(root.unrecorded) == _MAX_UNRECORDED:
            tracker.lock.run(self.history.add_inner_spans, root)

    def prepare_start(self, span: LiveSpan) -> None:
        sdk_span = span()
        if sdk_span is None or span.start_record is not None:
            return
        settings = span.processor.settings
        self._content = settings.content  # a later `install()` may have changed it
        record = conversion.started_record(sdk_span)
        if span.scope not in _OWN_SCOPES:
            if span.is_late_call:  # its end follows at once, and has them all
                record.attributes.clear()
            record = summary_of(record, settings)
        if span.has_remote_parent:
            record.attributes[names.LOCAL_ROOT] = True
        if settings.origin:
            record.attributes[names.ORIGIN] = settings.origin
        if span.labels:
            record.attributes |= label_attributes(span.labels)
        if span.max_length is not None:
            cut_attributes(record.attributes, span.max_length)
        span.start_record = record

    def stage_end(self, span: LiveSpan, sdk_span: ReadableSpan) -> None:
        if span.start_record is None:
            return
        events = None if span.run.events is None else span.run.events.events()
        record = conversion.ended_record(sdk_span, span.start_record, events)
        queued = self._pack_for_export(sdk_span, record)
        if span.scope not in _OWN_SCOPES:
            record = summary_of(record, span.processor.settings)
            if span.max_length is not None:
                cut_attributes(record.attributes, span.max_length)
        elif span.copies and span.scope == names.SCOPE:  # the meter's only copy is the session, which reports need
            attributes = record.attributes = record.attributes.copy()
            for key in span.copies:
                attributes.pop(key, None)
        tracker.lock.run(self._stage_end, span, record, queued, sdk_span)

    def record_untracked_end(self, sdk_span: ReadableSpan) -> None:
        if not self._plan().exports_all_spans:
            return
        queued = self._pack_for_export(sdk_span, conversion.ended_record(sdk_span))
        if queued is not None and _sdk.first_to_take(sdk_span, self._mark, object()):
            self._stage_for_export(queued)
            if not tracker.lock.is_held():
                self.queue.write(_UNTRACKED_MAX_WAIT)

    def record_score(self, score: Score) -> None:
        tracker.lock.run(self.history.add_score, score)
        tracker.publish(self)

    def record_abandoned(self, span: LiveSpan) -> None:
        self._end_open_spans(span, "The span was dropped without being ended", "error")

    def end_open_spans(self, why: str) -> None:
        """The process is about to end, so its open runs are recorded as killed."""
        self._end_open_spans(None, why, "killed", own_stop(self._home))

    def open_spans(self) -> tuple[Header, list[SpanStarted]]:
        """The header's seq is later than that of every call in their totals, and earlier than any other's."""
        header = self._header()

        def take() -> list[SpanStarted]:
            header.seq = tracker.aggregator.next_seq()
            return self.history.open_spans()

        return header, tracker.lock.run(take)

    def run_on_files(self, action: Callable[[], object]) -> None:
        """Run `action` after all that is staged, under the write queue's lock. On a stalled disk it runs later."""
        self.queue.stage_action(action)
        tracker.publish(self)

    def record_report(self, mark: ReportMark) -> None:
        """Note how much of the history the metrics have reported."""

        def write() -> None:
            if self.segments.folder is not None:
                write_mark(self.segments.folder, mark)

        self.run_on_files(write)

    def seal_outbox(self) -> bool:
        """Make all spans so far ready to be sent. False if a stalled disk holds some up."""
        sealed = []

        def seal() -> None:
            self.outbox.seal()
            sealed.append(True)

        if not self.queue.is_stalled:
            self.run_on_files(seal)
        return bool(sealed)

    def release_files_if_idle(self) -> None:
        """With no span open, close the history. With none waiting either, remove the process's folder."""

        def release() -> None:
            # While spans wait, the lock is kept until the process is gone, as the export thread may be sending them.
            if not self.segments.is_recording and not self.outbox.waiting_spans():
                self.segments.release_folder()

        tracker.lock.run(self.history.end_segment_if_idle)
        self.run_on_files(release)

    def close_inherited_files(self) -> None:
        """In a fork child. Its copy of the lock's descriptor would make a dead parent look alive."""
        self.segments.close_files()
        for batch in self.outbox.batches():
            batch.close()

    def _stage_end(self, span: LiveSpan, record: SpanRecord, queued: bytes | None, sdk_span: ReadableSpan) -> None:
        if not self.history.is_open(span):  # it was ended as killed meanwhile, as the process is ending
            return
        if span.unrecorded:
            self.history.add_inner_spans(span)
        ended = SpanEnded(record, span.role, span.name, span.tracked_parent_id, tracker.aggregator.next_seq())
        if span.run.end_was_progress:
            ended.progress_at = span.run.progress_at
            ended.progress = span.run.progress
        # The outbox comes first. If the process dies between the two, recovery finds the span's true end there.
        if queued is not None and not span.is_in_outbox and _sdk.first_to_take(sdk_span, self._mark, span.key):
            self._stage_for_export(queued)
            span.is_in_outbox = True
        self.history.end(span, ended)

    def _end_open_spans(
        self, only: LiveSpan | None, why: str, termination: Termination, stop: Stop | None = None
    ) -> None:
        """It goes through the encoded records, so it takes the same path as recovery does, and works on copies."""
        snapshots = tracker.lock.run(self.history.take_snapshots, only)
        if not snapshots:
            return
        open_spans = replay([self._header()] + [decode_record(body) for body, _ in frames(snapshots)])
        source = conversion.resource_and_scope(self._resource(), None)
        is_exported = self._plan().destination is not None
        for ended in open_spans.close(why, termination, time.time_ns(), tracker.aggregator.next_seq, stop):
            if is_exported and ended.span.sampled:
                self._stage_for_export(pack(source, ended.span))
            tracker.lock.run(self.history.add_forced_end, ended)
        tracker.publish(self)

    def _pack_for_export(self, sdk_span: ReadableSpan, record: SpanRecord) -> bytes | None:
        if not record.flags & SAMPLED_FLAG or not self._plan().exports_all_spans:
            return None
        resource, scope = _sdk.source_of(sdk_span)
        return pack(conversion.resource_and_scope(resource, scope), record)

    def _stage_for_export(self, queued: bytes) -> None:
        if self.queue.total_bytes > self.queue.full_at:
            self.outbox.drop_for_lack_of_memory()
        else:
            self.queue.stage_action(functools.partial(self.outbox.put, queued), len(queued))

    def _header(self) -> Header:
        aggregator = tracker.aggregator
        return Header(
            instance=aggregator.instance,
            pid=os.getpid(),
            time=time.time_ns(),
            seq=aggregator.next_seq(),
            resource=conversion.resource_attributes(self._resource()),
            attempt=os.environ.get("RUNVIGIL_ATTEMPT"),
            content=self._content,
            host=host_name(),
        )

    def _meta(self) -> ProcessMeta:
        plan = self._plan()
        handed_over = not plan.exports_all_spans
        return ProcessMeta(VERSION, os.getpid(), plan.destination, handed_over, self.describe_metrics())
