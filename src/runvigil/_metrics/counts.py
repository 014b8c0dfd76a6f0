"""Counting runs and calls into the series. Call all of this under the core's lock, since it reads the span tree."""

from collections import OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence

import msgspec

from runvigil import attributes as names
from runvigil._aggregation.state import SpanKey
from runvigil._journal.unreported import ReportMark
from runvigil._metrics import instruments
from runvigil._metrics.instruments import Instrument, Labels
from runvigil._metrics.ownership import agent_of, is_final, is_sub_run, open_top_level_runs, outermost_run
from runvigil._metrics.series import Amount, Series
from runvigil._model.totals import Call
from runvigil._processor.live_span import LiveSpan
from runvigil._processor.tracker import tracker

_MAX_HELD = 256
_COUNTED_TOGETHER = 32  # which takes half the time of counting each on its own
_TOKEN_FIELDS = {
    f"{kind}_tokens": ((names.TOKEN_TYPE, kind),)
    for kind in ("input", "output", "cache_read", "cache_write", "reasoning")
}


class EndedSpan(msgspec.Struct):
    span: LiveSpan
    bucket: str | None = None  # of a top-level run
    succeeded: bool = False
    end_seq: int = 0


class RunCounts:
    """A counter cannot be corrected, so an ended span is held back until its figures and its run's name are final."""

    def __init__(self) -> None:
        self.series = Series()
        self.counted_as_failed: dict[SpanKey, str] = {}  # the ids of the open runs, when the process was about to end
        self._held: OrderedDict[SpanKey, EndedSpan] = OrderedDict()
        self._last_seq = 0  # of the spans that were counted
        self._taken_back: deque[str] = deque(maxlen=_MAX_HELD)

    def hold(self, ended: EndedSpan) -> None:
        self._held[ended.span.key] = ended
        if len(self._held) > _MAX_HELD + _COUNTED_TOGETHER:
            while len(self._held) > _MAX_HELD:
                _, oldest = self._held.popitem(last=False)
                self._count(oldest)

    def count_held(self, now: int, everything: bool) -> None:
        for key, ended in list(self._held.items()):
            if (everything or is_final(ended.span, now)) and self._held.pop(key, None) is not None:
                self._count(ended)

    def take_back(self, span: LiveSpan) -> None:
        if self._held.pop(span.key, None) is None and span.call is not None:
            count_call(self.series, self.series.subtract_from_next, self.agent_labels(span), span.call.record)
        self._taken_back.append(span.id)

    def count_abandoned(self, span: LiveSpan) -> None:
        if outermost_run(span) is span and span.key not in self.counted_as_failed:
            self._count(EndedSpan(span, "error", end_seq=tracker.aggregator.next_seq()))

    def count_open_runs_as_failed(self) -> None:
        for run in open_top_level_runs():
            self.count_abandoned(run)
            self.counted_as_failed[run.key] = run.id

    def mark(self) -> ReportMark:
        """Which spans the series hold, as they now stand."""
        # A span may have ended on another thread, which has yet to tell us of it.
        ended = [span for span in list(tracker.aggregator.spans.values()) if span.ended and span.is_tracked]
        ended += [each.span for each in self._held.values()]
        return ReportMark(
            seq=self._last_seq,
            held=frozenset(span.id for span in ended if not span.is_in_metrics),
            counted_open=frozenset(self.counted_as_failed.values()),
            taken_back=frozenset(self._taken_back),
            corrections=self.series.corrections(),
        )

    def idle_seconds(self, now: int) -> Mapping[Labels, list[float]]:
        """For each agent, the time since each of its open runs made progress."""
        # An agent with no open run is listed too, or a backend would go on showing its last value.
        seen = self.series.gauges[instruments.OPEN]
        idle: dict[Labels, list[float]] = {labels: [] for labels in seen}
        for run in open_top_level_runs():
            if run.key not in self.counted_as_failed:
                labels = self.agent_labels(run)
                seen[labels] = 0
                idle.setdefault(labels, []).append(max(now - run.run.progress_at, 0) / 1e9)
        return idle

    def agent_labels(self, span: LiveSpan) -> Labels:
        settings = span.processor.settings
        return labels_for(self.series, agent_of(span), settings.origin, settings.metric_labels, span.labels)

    def _count(self, ended: EndedSpan) -> None:
        span = ended.span
        span.is_in_metrics = True
        labels = self.agent_labels(span)
        seq = ended.end_seq
        if span.call is not None:
            seq = seq or span.call.record.seq
            count_call(self.series, self.series.add, labels, span.call.record)
        if seq > self._last_seq:
            self._last_seq = seq
        if ended.bucket is not None and not is_sub_run(span):
            count_run(self.series, labels, ended.bucket, ended.succeeded, span.end)
            self.series.gauges[instruments.OPEN].setdefault(labels, 0)


def labels_for(
    series: Series, agent: str, origin: str | None, keys: Sequence[str], values: Mapping[str, str]
) -> Labels:
    """`keys` are those of the user's labels that reach the metrics."""
    labels = series.label(names.AGENT_NAME, agent)
    if origin:
        labels += ((names.ORIGIN, origin),)
    for key in keys:
        labels += series.label(names.LABEL_PREFIX + key, values.get(key, ""))
    return labels


def count_run(series: Series, labels: Labels, bucket: str, succeeded: bool, end: int) -> None:
    series.add(instruments.RUNS, labels, 1, ((names.BUCKET, bucket),))
    if succeeded:
        series.note_success(labels, end / 1e9)


def count_call(
    series: Series, add: Callable[[Instrument, Labels, Amount, Labels], None], labels: Labels, call: Call
) -> None:
    """`add` is the method of `series` that adds an amount, or the one that takes it back."""
    if call.kind == "tool":
        if call.error is not None:
            add(instruments.TOOL_FAILURES, labels + series.label(names.TOOL_NAME, call.name), 1, ())
        return
    labels += series.label(names.MODEL, call.name)
    if call.usd is not None:
        add(instruments.COST, labels, call.usd, ())
    elif not call.complete:
        add(instruments.UNPRICED, labels, 1, ())
    if call.saved_usd and call.saved_usd > 0:
        add(instruments.SAVINGS, labels, call.saved_usd, ())
    if call.usage is not None and not call.stored:
        for field, token_type in _TOKEN_FIELDS.items():
            if count := getattr(call.usage, field):
                add(instruments.TOKENS, labels, count, token_type)
