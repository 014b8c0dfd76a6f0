"""Reports each open run to a receiver, as an OTLP log record, so that a run is not lost with its machine."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import opentelemetry.proto.collector.logs.v1.logs_service_pb2  # noqa: F401 - a fork must not find it half imported

from runvigil import attributes as names
from runvigil._export.otlp import Transport, transport_for
from runvigil._export.otlp_settings import settings_for_logs
from runvigil._export.plan import ExportPlan, otlp_settings_of
from runvigil._export.verdict import VerdictKind
from runvigil._export.wire import encode_log_request
from runvigil._guard import warn_once
from runvigil._journal.beats import MAX_SPANS, Beat, without_content
from runvigil._journal.format import Header, SpanStarted
from runvigil._journal.packing import scrubbed
from runvigil._journal.writer import Journal
from runvigil._model.labels import label_attributes, labels_on
from runvigil._redaction.credentials import mask_credentials
from runvigil._threads import BackgroundWorker

_RUNS_IN_A_REQUEST = 200
_MIN_TIMEOUT = 2.0  # seconds
_MAX_UNTOLD_ENDS = 10_000
_GRPC_METHOD = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"


class HeartbeatWorker:
    """Nothing is queued: a heartbeat that is not delivered is out of date by the next.

    A run's last heartbeat says that it has ended, since its own span may take a while, and must not be taken for dead.
    """

    def __init__(self, journal: Journal, plan: Callable[[], ExportPlan], interval: float) -> None:
        self.thread = BackgroundWorker("runvigil-heartbeat", self._turn, interval)
        self._journal = journal
        self._plan = plan
        self._interval = interval
        self._transport: Transport | None = None
        self._reported: dict[str, Beat] = {}  # by the run's id, until the receiver has been told of its end

    def _turn(self, was_requested: bool) -> float:
        began = time.monotonic()
        header, open_spans = self._journal.open_spans()
        beats = {beat.spans[0].span.span_id: beat for beat in _beats(header, open_spans, self._interval)}
        for run_id in list(self._reported.keys() - beats.keys())[_MAX_UNTOLD_ENDS:]:
            del self._reported[run_id]
        for run_id, last in self._reported.items():
            beats.setdefault(run_id, msgspec.structs.replace(last, time=last.time + 1, has_ended=True))
        self._reported = beats
        if beats:
            self._send(list(beats.values()), header.resource)
        return max(self._interval - (time.monotonic() - began), 0)

    def _send(self, beats: list[Beat], resource: dict[str, Any]) -> None:
        transport = self._transport = self._transport or self._make_transport()
        if transport is None:
            self._reported = {}
            return
        for start in range(0, len(beats), _RUNS_IN_A_REQUEST):
            batch = beats[start : start + _RUNS_IN_A_REQUEST]
            records = [(beat.spans[0].span, beat.time, _attributes(beat)) for beat in batch]
            verdict = transport.send(encode_log_request(resource, names.HEARTBEAT, records))
            if verdict.kind is not VerdictKind.ACCEPTED:
                message = "runvigil: heartbeats are not arriving (%s); the endpoint must take OTLP logs"
                warn_once(("heartbeat", verdict.kind), message, mask_credentials(verdict.reason))
            if not verdict.received:
                break
            for beat in batch:
                if beat.has_ended:
                    del self._reported[beat.spans[0].span.span_id]
        transport.go_idle()

    def _make_transport(self) -> Transport | None:
        settings = settings_for_logs(otlp_settings_of(self._plan()))
        if settings is None:
            warn_once("heartbeat", "runvigil: heartbeats have nowhere to go; set OTEL_EXPORTER_OTLP_ENDPOINT")
            return None
        timeout = min(settings.timeout or self._interval, max(self._interval, _MIN_TIMEOUT))
        return transport_for(replace(settings, timeout=timeout), _GRPC_METHOD)


def _beats(header: Header, open_spans: list[SpanStarted], interval: float) -> list[Beat]:
    """One for each outermost span that has a run in it. The span of an unsampled run would never follow."""
    trees: dict[str, list[SpanStarted]] = {}  # by the id of each span, all that are open under the same outermost one
    outermost = []
    for started in open_spans:
        tree = trees[started.span.span_id] = trees.get(started.tracked_parent_id or "", [])
        if not tree:
            outermost.append(tree)
        tree.append(started)
    beats = []
    for tree in outermost:
        root = tree[0].span
        if root.sampled and header.time - root.start >= interval * 1e9:
            spans = [without_content(started) for started in tree[:MAX_SPANS]]
            for started in spans:
                started.span = scrubbed(started.span)
            beat = Beat(header.instance, header.pid, header.host or "", header.time, header.seq, interval, spans)
            if any(span.is_run for span in beat.open_spans().spans.values()):
                beats.append(beat)
    return beats


def _attributes(beat: Beat) -> dict[str, Any]:
    """The first is for a receiver. The others are for people who search their logs."""
    root = beat.spans[0]
    attributes = {
        names.HEARTBEAT: msgspec.json.encode(beat).decode(),
        names.AGENT: beat.open_spans().run_names()[root.span.span_id],
        names.HOST: beat.host,
        names.PROGRESS: root.progress,
        names.PROGRESS_TIME: root.progress_at,
        names.COST_COMPLETE: root.totals.complete,
    }
    if root.totals.priced:
        attributes[names.TOTAL_USD] = float(root.totals.usd)
    if calls := [started for started in beat.spans if started.role in ("model", "tool")]:
        attributes[names.OPEN_CALL] = f"{calls[-1].role} {calls[-1].name}".strip()
    return attributes | label_attributes(labels_on(root.span.attributes))
