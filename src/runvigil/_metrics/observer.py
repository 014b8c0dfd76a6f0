"""`RunMetrics`: hears of spans from the processor, and gives the metrics' values when a provider collects them."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal

from msgspec.structs import replace
from opentelemetry.metrics import Histogram, MeterProvider, get_meter_provider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from runvigil import _sdk
from runvigil import attributes as names
from runvigil._config import current_settings
from runvigil._guard import guarded, log_deferred_warnings
from runvigil._journal.layout import MetricsMeta
from runvigil._journal.unreported import ReportMark
from runvigil._journal.writer import Journal
from runvigil._metrics import exporters, instruments, recovery
from runvigil._metrics.counts import EndedSpan, RunCounts
from runvigil._metrics.instruments import Instrument, Labels, Points
from runvigil._metrics.series import Series, as_number
from runvigil._metrics.worker import MetricsExportConfig, MetricsExportWorker, is_set
from runvigil._model.scores import Score
from runvigil._processor.live_span import LiveSpan, Observer
from runvigil._processor.tracker import tracker
from runvigil._threads import Signal

_MAX_WAITING_DURATIONS = 500_000
_SAME_EXIT_SECONDS = 60
_HEAD_START_SHARE = 0.1  # of a flush's wait. If the spans leave within that time, one export after them is enough

_installed: "RunMetrics | None" = None


class RunMetrics(Observer):
    """Every point carries `runvigil.instance`, so each process has series of its own, which never reset.

    Args:
        journal: gives the process's journal, for its backlog and its drops.
        resource: gives the tracer provider's resource.
        export: how to export through a meter provider of our own. With None, the global provider collects them,
            from whenever the application sets it.
        service: the name of the resource's service.
    """

    def __init__(
        self,
        journal: Callable[[], Journal],
        resource: Callable[[], Resource],
        export: MetricsExportConfig | None,
        service: str,
    ) -> None:
        global _installed
        self._journal = journal
        self._resource = resource
        self._export = export
        self._service = service
        self._environment = instruments.environment_label(resource().attributes)
        self._destination = None if export is None else exporters.configured_target(service)
        self._is_delta = export is not None and exporters.prefers_delta()
        self._histograms: dict[Instrument, Histogram] = {}
        self._reset()
        if export is None:
            self._register(get_meter_provider())
        self._start_worker()
        _installed = self

    def _reset(self) -> None:
        self._counts = RunCounts()
        self._durations: deque[tuple[Instrument, float, Labels]] = deque(maxlen=_MAX_WAITING_DURATIONS)
        self._is_agent = False  # the process has recorded something
        self._exit_by: float | None = None
        self._report = Series()  # the counters, as of the start of the latest collection
        self._mark = ReportMark()
        self._recovery_turn: Signal | None = None
        self._worker = None
        if self._export is not None:
            self._worker = MetricsExportWorker(self._export, self._resource, self)

    def reset_after_fork(self) -> None:
        """The parent process reports all that came before."""
        if self._worker is not None:
            self._worker.thread.discard_after_fork()
        self._reset()

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.thread.stop()

    def on_start(self, span: LiveSpan) -> None:
        if span.parent is None:
            self._is_agent = True
            self._start_worker()

    def on_end(self, span: LiveSpan, sdk_span: ReadableSpan) -> None:
        counts = self._counts
        if span.role == "run" and span.run.is_top_level and span.key not in counts.counted_as_failed:
            attributes = _sdk.attributes_of(sdk_span)
            succeeded = attributes.get(names.RESULT) == "ok"
            ended = EndedSpan(span, attributes.get(names.BUCKET, "ok"), succeeded, attributes.get(names.END_SEQ, 0))
            tracker.lock.run(counts.hold, ended)
            labels = tracker.lock.run(counts.agent_labels, span)
            self._record_duration(instruments.RUN_DURATION, max(span.end - span.start, 0) / 1e9, labels)
        elif span.call is not None:
            call = span.call.record
            if call.counted and (call.kind != "tool" or call.error is not None):
                tracker.lock.run(counts.hold, EndedSpan(span))

    def on_call_replaced(self, span: LiveSpan) -> None:
        tracker.lock.run(self._counts.take_back, span)

    def on_score(self, score: Score) -> None:
        series = self._counts.series

        def count() -> None:
            labels = series.label(names.SCORE, score.name)
            if isinstance(score.value, str):
                labels += series.label(names.SCORE_WORD, score.value)
            else:  # not a counter, since a score may be negative
                totals = series.gauges[instruments.SCORE_TOTAL]
                totals[labels] = totals.get(labels, 0.0) + score.value
            series.add(instruments.SCORES, labels, 1)

        tracker.lock.run(count)
        self._start_worker()

    def on_abandoned(self, span: LiveSpan) -> None:
        tracker.lock.run(self._counts.count_abandoned, span)

    def count_open_runs_as_failed(self) -> None:
        """The process is about to end, and its open runs with it."""
        tracker.lock.run(self._counts.count_open_runs_as_failed)

    def describe(self) -> MetricsMeta | None:
        """What another process needs to report for this one. None while the metrics go nowhere."""
        if self._export is None and not is_set(get_meter_provider()):
            return None
        return MetricsMeta(self._service, self._destination, tuple(current_settings().metric_labels), self._is_delta)

    def send_recovered_soon(self) -> None:
        """This process has taken over from a dead one."""
        if self._worker is not None and self._worker.thread.was_started:
            self._recovery_turn = self._worker.thread.request_turn()

    def send_recovered(self) -> None:
        settings = current_settings()
        if settings.journal and settings.has_home:
            recovery.send_recovered(settings.home, self._service)

    def count_probe(self, name: str, outcome: str, seconds: float) -> None:
        series = self._counts.series

        def count() -> Labels:
            labels = series.label(names.PROBE_NAME, name) + series.label(names.PROBE_OUTCOME, outcome)
            series.gauges[instruments.LAST_PROBE][labels] = time.time()
            return labels

        self._record_duration(instruments.PROBE_DURATION, seconds, tracker.lock.run(count))
        self._start_worker()

    def count_restart(self, job: str) -> None:
        series = self._counts.series
        tracker.lock.run(lambda: series.add(instruments.RESTARTS, series.label(names.JOB_NAME, job), 1))
        self._start_worker()

    def count_budget_event(self, event: str, budget: str) -> None:
        series = self._counts.series
        kind = ((names.BUDGET_EVENT, event),)
        tracker.lock.run(
            lambda: series.add(instruments.BUDGET_EVENTS, series.label(names.BUDGET_NAME, budget) + kind, 1)
        )
        self._start_worker()

    @contextmanager
    def sending(self, wait: float, is_last: bool) -> Iterator[None]:
        """Export while the block sends spans, and again if that changed the backlog. It all takes `wait` at most."""
        deadline = time.monotonic() + wait
        if is_last:  # an ending process asks several times, and all share one wait
            if self._exit_by is None or deadline > self._exit_by + _SAME_EXIT_SECONDS:
                self._exit_by = deadline
            deadline = self._exit_by
        worker = self._worker
        if worker is None or not worker.thread.was_started:
            yield
            return
        backlog_before = self.backlog_bytes()
        spans_left = Signal()
        head_start_ends = 0.0 if is_last else time.monotonic() + wait * _HEAD_START_SHARE
        worker.wait_for(spans_left, head_start_ends)
        exported = worker.thread.request_turn()
        yield
        may_have_begun = time.monotonic() >= head_start_ends
        spans_left.send()
        if may_have_begun and self.backlog_bytes() != backlog_before:
            exported = worker.thread.request_turn()
        exported.wait(deadline - time.monotonic())
        recovered = self._recovery_turn
        self._recovery_turn = None
        if recovered is not None:
            recovered.wait(deadline - time.monotonic())

    def backlog_bytes(self) -> int:
        return self._journal().outbox.waiting_bytes()

    def has_values(self) -> bool:
        return self._is_agent or bool(self._durations) or not self._counts.series.is_empty

    def prepare_export(self, new_provider: MeterProvider | None) -> None:
        """Called on the worker's thread before each export, and given the provider when that has just been made."""
        if new_provider is not None:
            self._register(new_provider)
        for _ in range(len(self._durations)):
            histogram, seconds, labels = self._durations.popleft()
            self._histograms[histogram].record(seconds, self._attributes(labels))

    def confirm_export(self) -> None:
        """The backend has taken the latest collection."""
        if self._mark.unconfirmed:
            self._store_mark(replace(self._mark, unconfirmed=()))

    def _register(self, provider: MeterProvider) -> None:
        self._histograms = instruments.register(provider, self._read)

    def _start_worker(self) -> None:
        if self._worker is not None:
            self._worker.thread.start()

    def _record_duration(self, histogram: Instrument, seconds: float, labels: Labels) -> None:
        if self._worker is None:
            self._histograms[histogram].record(seconds, self._attributes(labels))
        else:  # our provider is made on the worker's thread, and may not exist yet
            self._durations.append((histogram, seconds, labels))

    @guarded
    def _read(self, instrument: Instrument) -> Points:
        if instrument is instruments.ALL[0]:
            self._begin_collection()
        if instrument is instruments.BACKLOG:
            values: Mapping[Labels, int | Decimal | float] = {(): self.backlog_bytes()}
        elif instrument is instruments.DROPPED:
            drops = dict(self._journal().drops)
            values = {((names.DROP_REASON, reason),): count for reason, count in drops.items() if count}
        elif instrument is instruments.LAST_SEEN:
            values = self._last_seen()
        else:
            values = tracker.lock.run(self._counted_values, instrument)
            log_deferred_warnings()
        return [(self._attributes(labels), as_number(value)) for labels, value in values.items()]

    def _begin_collection(self) -> None:
        """Fix the counters for this report, and write down what they hold before it leaves.

        If the process is killed, whoever recovers it reports the rest of its history.
        """
        settings = current_settings()
        if self._export is None and settings.journal and settings.has_home:
            for series in recovery.take_recovered(settings.home, self._service):
                tracker.lock.run(self._counts.series.merge, series)
        self._report, mark = tracker.lock.run(self._close_report)
        # We never learn what became of the application's export. A delta must not be sent twice.
        if self._export is not None and not self._is_delta:
            mark = replace(mark, unconfirmed=tuple(self._report.points(self._attributes(()))))
        self._store_mark(replace(mark, time=time.time_ns()))

    def _close_report(self) -> tuple[Series, ReportMark]:
        counts = self._counts
        counts.count_held(time.time_ns(), everything=self._exit_by is not None)
        return counts.series.lasting_copy(), counts.mark()

    def _store_mark(self, mark: ReportMark) -> None:
        self._mark = mark
        self._journal().record_report(mark)

    def _attributes(self, labels: Labels) -> dict[str, str]:
        return dict(labels) | self._environment | {names.INSTANCE: tracker.aggregator.instance}

    def _last_seen(self) -> dict[Labels, float]:
        if not self._is_agent or current_settings().origin is not None:
            return {}
        # The application may shut its provider down by hand, and that collects a last time.
        is_exiting = self._exit_by is not None or _sdk.is_shut_down(get_meter_provider())
        state = "exited" if is_exiting else "running"
        return {((names.PROCESS_STATE, state),): time.time_ns() / 1e9}

    def _counted_values(self, instrument: Instrument) -> Mapping[Labels, int | Decimal | float]:
        now = time.time_ns()
        counts = self._counts
        if instrument is instruments.OPEN:
            return {labels: len(runs) for labels, runs in counts.idle_seconds(now).items()}
        if instrument is instruments.IDLE:
            return {labels: max(runs, default=0.0) for labels, runs in counts.idle_seconds(now).items()}
        if instrument.kind == "gauge":
            return dict(counts.series.gauges[instrument])
        return self._report.counters[instrument]


@guarded
def record_probe(name: str, outcome: str, seconds: float) -> None:
    """It does nothing before `install()`, or with metrics turned off."""
    if _installed is not None:
        _installed.count_probe(name, outcome, seconds)


@guarded
def record_budget_event(event: str, budget: str) -> None:
    """It does nothing with metrics turned off."""
    if _installed is not None:
        _installed.count_budget_event(event, budget)


@guarded
def record_restart(job: str) -> None:
    """It does nothing before `install()`, or with metrics turned off."""
    if _installed is not None:
        _installed.count_restart(job)
