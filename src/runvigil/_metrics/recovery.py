"""Sends the metrics that dead processes had not reported.

They go out under the dead process's resource, as series of their own whose values follow from its history alone. So a
backend that gets them twice, because the sender died in its turn, still counts them once.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from filelock import Timeout
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from runvigil import attributes as names
from runvigil._config import standard
from runvigil._file_locks import file_lock
from runvigil._guard import warn_once
from runvigil._journal.format import FormatError, Header
from runvigil._journal.layout import MetricsMeta, history_files
from runvigil._journal.unreported import Point, Unreported, read_unreported, unreported_files
from runvigil._log_capture import captured_log
from runvigil._metrics import exporters, instruments
from runvigil._metrics.remainder import Remainder, count_remainder
from runvigil._metrics.series import Series
from runvigil._model.target import ExportTarget

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricsData

_INSTANCE_SUFFIX = "-recovered"
_TIMEOUT = 3.0  # seconds for one export, retries included
_LOCK_TIMEOUT = 5.0  # seconds to wait for another sender


class RecoveryResult(msgspec.Struct):
    sent: int = 0  # processes
    failure: str | None = None  # why some were not


class _DeadProcess(msgspec.Struct, frozen=True):
    path: Path
    unreported: Unreported
    remainder: Remainder


def send_recovered(home: Path, service: str) -> RecoveryResult:
    """Send what is meant for the standard variables' endpoint. With none set, use stored ones that need no key.

    Args:
        home: Where the journals are.
        service: This process's, by which it may send for a process that had other credentials.
    """
    result = RecoveryResult()
    if not unreported_files(home) or not standard.is_otlp_selected("METRICS"):
        return result
    ours = exporters.configured_target(service)
    unavailable: set[ExportTarget | None] = set()

    def may_send(meta: MetricsMeta) -> bool:
        return meta.destination not in unavailable and _may_send(ours, meta.destination)

    for dead in _dead_processes(home, may_send, _LOCK_TIMEOUT):
        theirs = dead.unreported.meta.destination
        points = _points_of(dead)
        if not points:
            dead.path.unlink(missing_ok=True)
            continue
        data = _metrics_data(dead.remainder.header, points, dead.unreported.meta.is_delta)
        failure = _export(data, ours, theirs)
        if failure is None:
            result.sent += 1
            dead.path.unlink(missing_ok=True)
        elif not exporters.takes_no_metrics(failure):
            result.failure = failure
            unavailable.add(theirs)
        elif theirs is None:  # the application's own provider sent them elsewhere, and its successor may yet
            unavailable.add(theirs)
        else:
            dead.path.unlink(missing_ok=True)
    return result


def take_recovered(home: Path, service: str) -> Iterator[Series]:
    """For a process on the application's provider: what its service's dead processes left of the same kind."""

    def is_ours(meta: MetricsMeta) -> bool:
        return meta.destination is None and meta.service == service

    for dead in _dead_processes(home, is_ours, lock_timeout=0):
        dead.path.unlink(missing_ok=True)
        yield dead.remainder.series


def _may_send(ours: ExportTarget | None, theirs: ExportTarget | None) -> bool:
    if theirs is None:
        return ours is not None
    if ours is None:
        return not theirs.credentials and not exporters.configured_credentials()
    return ours.accepts_spans_of(theirs)


def _dead_processes(
    home: Path, is_wanted: Callable[[MetricsMeta], bool], lock_timeout: float
) -> Iterator[_DeadProcess]:
    """Each is yielded with a lock held, so that two processes never have the same one."""
    if not unreported_files(home):
        return
    with suppress(Timeout, OSError), file_lock(home / "metrics" / "lock", thread_local=False).acquire(lock_timeout):
        paths = unreported_files(home)
        histories = defaultdict(list)
        for history in history_files(home):
            histories[history.stem].append(history)
        for path in paths:
            try:
                unreported = read_unreported(path)
                if not is_wanted(unreported.meta):
                    continue
                remainder = count_remainder(unreported, histories[path.stem])
            except (OSError, FormatError, msgspec.DecodeError) as error:
                warn_once(("metrics", path.name), "runvigil: a dead process's metrics cannot be recovered: %s", error)
                continue
            if remainder is None:
                path.unlink(missing_ok=True)
            else:
                yield _DeadProcess(path, unreported, remainder)


def _points_of(dead: _DeadProcess) -> list[Point]:
    """A report that may not have arrived is repeated in its own series, where it changes nothing if it did."""
    header = dead.remainder.header
    identity = instruments.environment_label(header.resource) | {names.INSTANCE: header.instance + _INSTANCE_SUFFIX}
    return [*dead.unreported.mark.unconfirmed, *dead.remainder.series.points(identity)]


def _export(data: "MetricsData", ours: ExportTarget | None, theirs: ExportTarget | None) -> str | None:
    """Returns why it failed, if it did."""
    from opentelemetry.sdk.metrics.export import MetricExportResult

    if ours is not None:
        exporter = exporters.make_exporter(ours.exporter == "grpc", max_timeout=_TIMEOUT)
    else:
        assert theirs is not None
        exporter = exporters.make_exporter(theirs.exporter == "grpc", theirs.endpoint, _TIMEOUT)
    with captured_log(exporters.EXPORTER_LOGS) as records:
        try:
            outcome = exporter.export(data)
        except OSError as error:  # some versions of the SDK raise what `requests` does, which may quote the address
            return type(error).__name__
        finally:
            exporter.shutdown()
    if outcome is MetricExportResult.SUCCESS:
        return None
    return exporters.cause_of_failure(records) or "the exporter gave no reason"


def _metrics_data(header: Header, points: Sequence[Point], is_delta: bool) -> "MetricsData":
    from opentelemetry.sdk.metrics import export

    now = time.time_ns()
    by_metric = defaultdict(list)
    for point in points:
        by_metric[point.metric].append(export.NumberDataPoint(point.labels, header.time, now, point.value))
    temporality = export.AggregationTemporality.DELTA if is_delta else export.AggregationTemporality.CUMULATIVE
    metrics = []
    for instrument in instruments.ALL:
        if data_points := by_metric[instrument.name]:
            data: export.Sum | export.Gauge = export.Gauge(data_points)
            if instrument.kind == "counter":
                data = export.Sum(data_points, temporality, is_monotonic=True)
            metrics.append(export.Metric(instrument.name, instrument.description, instrument.unit, data))
    scope = export.ScopeMetrics(InstrumentationScope(names.SCOPE), metrics, "")
    return export.MetricsData([export.ResourceMetrics(Resource(header.resource), [scope], "")])
