"""The spans that a process has open, as its history tells, and how they are ended when it cannot do so itself."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runvigil import attributes as names
from runvigil._journal.carried_totals import ALWAYS_RESTATED, TotalsChange, has_totals_on_record
from runvigil._journal.format import (
    EventAdded,
    Header,
    Heartbeat,
    Record,
    SpanEnded,
    SpanStarted,
    decode_record,
    frames,
    start_of,
)
from runvigil._model import identity
from runvigil._model.bucket import run_attributes
from runvigil._model.events import Event, EventLog
from runvigil._model.hosts import HOST_NAME
from runvigil._model.identity import RunOutline
from runvigil._model.messages import content_attributes
from runvigil._model.outcome import Outcome, Termination
from runvigil._model.span import STATUS_ERROR
from runvigil._model.totals import Call, RunTotals, encode_call
from runvigil._processor.supervision import Stop

_MICROSECOND = 1000


def read_history(path: Path, at: int = 0) -> Iterator[tuple[Record | None, int]]:
    """The records from offset `at`, each with the offset after it. A damaged one is None. Safe beside a writer."""
    with path.open("rb") as file:
        at = max(at, start_of(file.read(64), "history", path))
        file.seek(at)
        data = file.read()
    for body, end in frames(data):
        try:
            yield decode_record(body), at + end
        except (msgspec.DecodeError, UnicodeDecodeError):
            yield None, at + end


class OpenSpan(msgspec.Struct, eq=False):
    opened: SpanStarted  # its totals and its progress are kept up to date
    log: EventLog
    parent: "OpenSpan | None"

    @property
    def is_run(self) -> bool:
        return identity.is_run(self.opened.role, self.opened.root, self.opened.totals.own_model_calls)

    def ancestors(self) -> Iterator["OpenSpan"]:
        span = self.parent
        while span is not None:
            yield span
            span = span.parent


class OpenSpans(msgspec.Struct):
    """Feed it one process's records in order, from the first history file that is marked as open."""

    header: Header | None = None
    spans: dict[str, OpenSpan] = msgspec.field(default_factory=dict)  # by id, parents before their children
    seq: int = 0
    progress_at: int = 0  # of anything in the process
    progress: str = ""

    def take(self, record: Record | None) -> None:
        if isinstance(record, EventAdded):
            self.seq = max(self.seq, record.event.attributes[names.SEQ])
            span = self.spans.get(record.span_id)
            if span is not None:
                span.log.add(record.event)
            self._mark_progress(span, record.progress_at, record.event.name)
        elif isinstance(record, SpanStarted):
            self._start_or_restate(record)
        elif isinstance(record, SpanEnded):
            self.seq = max(self.seq, record.seq)
            self._take_totals(record.ancestor_totals)
            self._mark_progress(self.spans.pop(record.span.span_id, None), record.progress_at, record.progress)
        elif isinstance(record, Heartbeat):
            self._mark_progress(self.spans.get(record.span_id or ""), record.time, record.note)
        elif isinstance(record, Header):
            self.header = record
            self.seq = record.seq

    def run_names(self) -> dict[str, str]:
        """By id, the name that each top-level span would have as a run, as far as the open spans tell."""
        sub_runs: dict[OpenSpan | None, list[RunOutline]] = defaultdict(list)
        found = {}
        for span_id, span in reversed(self.spans.items()):
            started = span.opened
            has_agent_name = names.AGENT_NAME in started.span.attributes
            name = started.name or started.span.name
            outline = RunOutline(name, has_agent_name, started.totals.iterations, sub_runs[span])
            run_above = next((ancestor for ancestor in span.ancestors() if ancestor.is_run), None)
            if run_above is None:
                found[span_id] = identity.display_name(outline)
            elif span.is_run:
                sub_runs[run_above].append(outline)
        return found

    def close(
        self,
        why: str,
        termination: Termination = "killed",
        now: int = 0,
        next_seq: Callable[[], int] | None = None,
        stop: Stop | None = None,
    ) -> list[SpanEnded]:
        """End them all, children first. Without `now`, a span ends at the last moment that it was seen alive.

        A supervisor's `stop` takes the place of `why`.
        """
        assert self.header is not None
        if stop is not None:
            why = stop.message
        next_seq = next_seq or itertools.count(self.seq + 1).__next__
        latest_child_end: dict[OpenSpan, int] = {}
        call_in_flight: dict[OpenSpan, SpanStarted] = {}  # the innermost one beneath each span
        ended = []
        for span in reversed(self.spans.values()):
            started = span.opened
            last_seen = max(now, started.span.start, started.progress_at, span.log.last_time)
            end = max(last_seen, latest_child_end.get(span, 0)) + _MICROSECOND
            role = "run" if span.is_run else started.role
            attributes = dict(started.span.attributes)
            message = f"{why}."
            if role == "run":
                message = _message_for_run(why, call_in_flight.get(span))
                attributes |= _end_run(span, Outcome(termination, message, next_seq()), end, self.header)
                if stop is not None:
                    attributes |= stop.attributes()
            elif role in ("model", "tool"):
                call = _count_cut_short(span, call_in_flight.get(span), message, next_seq())
                attributes[names.CALL] = encode_call(call)
            for ancestor in span.ancestors():
                latest_child_end[ancestor] = max(latest_child_end.get(ancestor, 0), end)
                if role in ("model", "tool"):
                    call_in_flight.setdefault(ancestor, started)
            if started.span.scope in (names.SCOPE, names.METER_SCOPE):
                attributes = _copies_for_viewers(span) | attributes
            record = replace(started.span, end=end, attributes=attributes, events=span.log.events())
            record.status = STATUS_ERROR
            record.status_text = message
            ended.append(SpanEnded(record, role, started.name or started.span.name, started.tracked_parent_id))
        return ended

    def _take_totals(self, restated: dict[str, RunTotals]) -> None:
        for span_id, totals in restated.items():
            span = self.spans.get(span_id)
            if span is None:
                continue
            if len(restated) >= ALWAYS_RESTATED:
                self._carry_up(span, TotalsChange(span.opened.totals, totals), restated)
            span.opened.totals = totals

    def _carry_up(self, source: OpenSpan, change: TotalsChange, restated: dict[str, RunTotals]) -> None:
        """Change the totals of the spans above `source`, as far as the next one that is restated or has ended."""
        if change.is_empty:
            return
        for ancestor in source.ancestors():
            started = ancestor.opened
            if started.span.span_id in restated or started.span.span_id not in self.spans:
                return
            if has_totals_on_record(started.role, started.root):
                started.totals = change.applied_to(started.totals)

    def _start_or_restate(self, record: SpanStarted) -> None:
        log = EventLog(record.span.start, record.events_dropped)
        for event in record.span.events:
            log.add(event)
            self.seq = max(self.seq, event.attributes[names.SEQ])
        span = self.spans.get(record.span.span_id)
        if span is None:
            parent = self.spans.get(record.tracked_parent_id or "")
            self.spans[record.span.span_id] = OpenSpan(record, log, parent)
        else:  # its children refer to this object
            span.opened = record
            span.log = log
        if record.role == "run" and record.tracked_parent_id is None:
            self._mark_progress(None, record.progress_at, record.progress)

    def _mark_progress(self, span: OpenSpan | None, at: int, note: str) -> None:
        if not at:
            return
        if at >= self.progress_at:
            self.progress_at = at
            self.progress = note
        while span is not None:
            span.opened.progress_at = at
            span.opened.progress = note
            span = span.parent


def replay(records: Iterable[Record | None]) -> OpenSpans:
    open_spans = OpenSpans()
    for record in records:
        open_spans.take(record)
    return open_spans


def _message_for_run(why: str, call: SpanStarted | None) -> str:
    if call is None:
        return f"{why}."
    if not call.name:
        return f"{why}, during the {call.role} call."
    return f'{why}, during the {call.role} call "{call.name}".'


def _copies_for_viewers(span: OpenSpan) -> dict[str, str]:
    """What one of our spans gets as it ends in the ordinary way."""
    copies = content_attributes(span.opened.span.attributes)
    for ancestor in span.ancestors():
        above = ancestor.opened.span.attributes
        if session := above.get(names.CONVERSATION_ID) or above.get(names.SESSION):
            copies[names.CONVERSATION_ID] = session
            break
    return copies


def _end_run(span: OpenSpan, outcome: Outcome, end: int, header: Header) -> dict[str, Any]:
    """Log the run's `error` event. Returns the attributes that the run would have got from the aggregator."""
    started = span.opened
    fields = {"message": outcome.message, "termination": outcome.termination, names.SEQ: outcome.seq}
    span.log.add(Event(names.ERROR, end, fields))
    attributes: dict[str, Any] = run_attributes(started.totals, outcome)
    attributes[names.INSTANCE] = header.instance
    if header.host and HOST_NAME not in header.resource:
        attributes[names.HOST] = header.host
    attributes[names.END_SEQ] = outcome.seq
    if names.AGENT_NAME not in started.span.attributes:
        attributes[names.AGENT] = started.name or started.span.name
    if span.log.dropped:
        attributes[names.EVENTS_DROPPED] = span.log.dropped
    return attributes


def _count_cut_short(span: OpenSpan, inner_call: SpanStarted | None, why: str, seq: int) -> Call:
    """A model call that was cut short may have been billed. A report around another report of it does not count."""
    started = span.opened
    if started.role == "model":
        wraps_a_report = started.totals.model_calls > 0
        call = Call(kind="model", seq=seq, name=started.name, complete=False, error=why, counted=not wraps_a_report)
    else:
        wraps_a_report = inner_call is not None and inner_call.role == "tool" and inner_call.name == started.name
        call = Call(kind="tool", seq=seq, name=started.name, error=why, counted=not wraps_a_report)
    if call.counted:
        is_own = True
        for ancestor in span.ancestors():
            ancestor.opened.totals.add(call, is_own)
            if ancestor.opened.role == "run":
                is_own = False
    return call
