"""Counts what a dead process recorded after its last report, from its history."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

import msgspec

from runvigil import attributes as names
from runvigil._journal.format import Header, SpanEnded
from runvigil._journal.reader import read_history
from runvigil._journal.unreported import ReportMark, Unreported
from runvigil._metrics import instruments
from runvigil._metrics.counts import count_call, count_run, labels_for
from runvigil._metrics.instruments import Labels
from runvigil._metrics.series import Series
from runvigil._model.identity import RunOutline, display_name
from runvigil._model.labels import labels_on
from runvigil._model.totals import Call, decode_call

_LONGEST_HOLD_NS = 600 * 10**9  # a span that a report leaves out ended less long before it than this


class Remainder(msgspec.Struct, frozen=True):
    header: Header
    series: Series


class _Span(msgspec.Struct):
    """As much of an ended span as the metrics need."""

    id: str
    parent_id: str | None
    name: str
    end: int
    seq: int
    call: Call | None
    bucket: str | None  # only a run has one
    succeeded: bool
    was_killed: bool
    has_agent_name: bool
    iterations: int
    origin: str | None
    labels: dict[str, str]


class _Tree(msgspec.Struct):
    spans: dict[str, _Span] = msgspec.field(default_factory=dict)  # by id, in the order of their ends
    sub_runs: defaultdict[str, list[_Span]] = msgspec.field(default_factory=lambda: defaultdict(list))

    def link_sub_runs(self) -> None:
        for span in self.spans.values():
            if span.bucket is not None and (runs_above := self.runs_above(span)):
                self.sub_runs[runs_above[0].id].append(span)

    def ancestors(self, span: _Span) -> Iterator[_Span]:
        parent = self.spans.get(span.parent_id or "")
        while parent is not None:
            yield parent
            parent = self.spans.get(parent.parent_id or "")

    def runs_above(self, span: _Span) -> list[_Span]:
        """The nearest first."""
        return [ancestor for ancestor in self.ancestors(span) if ancestor.bucket is not None]

    def is_top_level_run(self, span: _Span) -> bool:
        """A run that outlived those above it counts as one."""
        return span.bucket is not None and not any(span.end <= run.end for run in self.runs_above(span))

    def agent_of(self, span: _Span) -> str:
        if runs_above := self.runs_above(span):
            return display_name(self._outline(runs_above[-1]))
        if span.bucket is not None:
            return display_name(self._outline(span))
        return ""

    def _outline(self, run: _Span) -> RunOutline:
        sub_runs = [self._outline(sub_run) for sub_run in self.sub_runs[run.id][:2]]
        return RunOutline(run.name, run.has_agent_name, run.iterations, sub_runs)


def count_remainder(unreported: Unreported, history: Sequence[Path]) -> Remainder | None:
    """`history` is the process's files, in order. None if it has none."""
    mark = unreported.mark
    header = None
    tree = _Tree()
    for path in _files_since(mark, history):
        for record, _ in read_history(path):
            if isinstance(record, Header):
                header = record
            elif isinstance(record, SpanEnded):
                tree.spans[record.span.span_id] = _summary(record)
    if header is None:
        return None
    tree.link_sub_runs()

    series = Series()
    left_out = {span.id: span for span in tree.spans.values() if not _was_reported(span, mark)}
    replaced = _replaced_by(tree.spans.values())
    _take_back(series, tree, mark, _replaced_by(left_out.values()) - left_out.keys())
    for span in left_out.values():
        labels = _labels_of(span, tree, series, unreported.meta.labels)
        if span.call is not None and span.call.counted and span.id not in replaced:
            count_call(series, series.add, labels, span.call)
        if span.bucket is not None and tree.is_top_level_run(span):
            count_run(series, labels, span.bucket, span.succeeded, span.end)
            if span.was_killed:
                series.add(instruments.KILLED, labels, 1)
    return Remainder(header, series)


def _files_since(mark: ReportMark, history: Sequence[Path]) -> list[Path]:
    """The last one in any case, for its header."""
    oldest = mark.time - _LONGEST_HOLD_NS
    return [path for path in history if path == history[-1] or path.stat().st_mtime_ns >= oldest]


def _summary(ended: SpanEnded) -> _Span:
    attributes = ended.span.attributes
    call = None
    seq = attributes.get(names.END_SEQ, 0)
    if names.CALL in attributes:
        call = decode_call(attributes[names.CALL])
        seq = max(seq, call.seq)
    was_ended_by_force = ended.seq == 0
    return _Span(
        id=ended.span.span_id,
        parent_id=ended.tracked_parent_id,
        name=ended.name or ended.span.name,
        end=ended.span.end,
        seq=seq,
        call=call,
        bucket=attributes.get(names.BUCKET),
        succeeded=attributes.get(names.RESULT) == "ok",
        was_killed=was_ended_by_force and attributes.get(names.TERMINATION) == "killed",
        has_agent_name=names.AGENT_NAME in attributes,
        iterations=attributes.get(names.ITERATIONS, 0),
        origin=attributes.get(names.ORIGIN),
        labels=labels_on(attributes),
    )


def _was_reported(span: _Span, mark: ReportMark) -> bool:
    if span.id in mark.counted_open:
        return True
    return span.seq <= mark.seq and span.id not in mark.held and not span.was_killed


def _replaced_by(spans: Iterable[_Span]) -> set[str]:
    return {span.call.replaces for span in spans if span.call and span.call.replaces}


def _take_back(series: Series, tree: _Tree, mark: ReportMark, replaced_ids: Iterable[str]) -> None:
    """Calls that were reported, and then replaced by a better report, come out of the remainder."""
    for correction in mark.corrections:
        counter = instruments.BY_NAME[correction.metric]
        series.subtract_from_next(counter, (), Decimal(correction.amount), tuple(correction.kind.items()))
    for span_id in replaced_ids:
        span = tree.spans.get(span_id)
        if span is not None and span.call is not None and span_id not in mark.taken_back:
            count_call(series, series.subtract_from_next, (), span.call)


def _labels_of(span: _Span, tree: _Tree, series: Series, keys: Sequence[str]) -> Labels:
    values = span.labels
    origin = span.origin
    for ancestor in tree.ancestors(span):
        values = ancestor.labels | values
        origin = origin or ancestor.origin
    return labels_for(series, tree.agent_of(span), origin, keys, values)
