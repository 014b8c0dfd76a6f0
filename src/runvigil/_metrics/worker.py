"""A `MeterProvider` of our own, for an application that has none. It is made, and exports, on one thread."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import msgspec
from opentelemetry.metrics import MeterProvider, get_meter_provider
from opentelemetry.sdk.resources import Resource

from runvigil._config import SettingsError, otlp_protocol, otlp_variable, standard
from runvigil._guard import log, reraise_interrupt, warn_once
from runvigil._imports import background_imports, import_requests_now
from runvigil._log_capture import captured_log
from runvigil._metrics import exporters
from runvigil._threads import BackgroundWorker, Signal

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricReader

_ASK_AGAIN_AFTER = 3600.0  # seconds, for a backend that takes no metrics


class MetricsExportConfig(msgspec.Struct, frozen=True):
    uses_grpc: bool
    interval: float  # seconds


class MetricsSource(Protocol):
    def has_values(self) -> bool: ...

    def prepare_export(self, new_provider: MeterProvider | None) -> None: ...

    def confirm_export(self) -> None: ...

    def send_recovered(self) -> None: ...

    def backlog_bytes(self) -> int: ...


def is_set(global_provider: MeterProvider) -> bool:
    """Whether the application has set the global provider. Until then the API has a proxy in its place."""
    return not type(global_provider).__name__.endswith("ProxyMeterProvider")


def configured_export() -> MetricsExportConfig | None:
    """By the standard variables. None if they name no endpoint for metrics, or the application has a provider."""
    try:
        provider = get_meter_provider()
    except Exception as error:
        reraise_interrupt()
        raise standard.provider_error("OTEL_PYTHON_METER_PROVIDER", error) from error
    if is_set(provider):
        return None
    _, endpoint = otlp_variable("METRICS", "ENDPOINT")
    if not endpoint or not standard.is_otlp_selected("METRICS"):
        return None
    interval = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "").strip() or "60000"
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", interval) or float(interval) < 1:
        raise SettingsError(f'OTEL_METRIC_EXPORT_INTERVAL must be milliseconds, such as 60000, got "{interval}"')
    uses_grpc = otlp_protocol("METRICS") == "grpc"
    if not uses_grpc:
        import_requests_now()
    return MetricsExportConfig(uses_grpc, float(interval) / 1000)


class MetricsExportWorker:
    """The SDK's own thread would log every failure, wait 30 s at exit, and repeat a parent's counts in a fork child."""

    def __init__(self, config: MetricsExportConfig, resource: Callable[[], Resource], source: MetricsSource) -> None:
        self.thread = BackgroundWorker("runvigil-metrics", self._take_turn, first_pause=config.interval)
        self._config = config
        self._resource = resource
        self._source = source
        self._reader: MetricReader | None = None
        self._not_before = 0.0
        self._head_starts: deque[tuple[Signal, float]] = deque()

    def wait_for(self, signal: Signal, until: float) -> None:
        """The next turn begins when `signal` comes, or at the monotonic time `until`."""
        self._head_starts.append((signal, until))

    def _take_turn(self, was_requested: bool) -> float:
        for _ in range(len(self._head_starts)):
            signal, until = self._head_starts.popleft()
            signal.wait(until - time.monotonic())
        try:
            backend_may_be_up = not self._source.has_values() or self._export()
            if backend_may_be_up:
                self._source.send_recovered()
        except SettingsError as error:
            warn_once("metrics", "runvigil: %s", error)
        return self._config.interval

    def _export(self) -> bool:
        """True if the backend took the report."""
        # A reader returns no result, so the exporter's log is the only sign of a failure.
        with captured_log(exporters.EXPORTER_LOGS) as records:
            new_provider = background_imports.run(self._make_provider) if self._reader is None else None
            self._source.prepare_export(new_provider)
            if self._reader is None or time.monotonic() < self._not_before:
                return False
            self._reader.collect()
        cause = exporters.cause_of_failure(records)
        if cause is None:
            self._source.confirm_export()
            return True
        if exporters.takes_no_metrics(cause):
            self._not_before = time.monotonic() + _ASK_AGAIN_AFTER
            log.info("runvigil: the backend takes no metrics (%s)", cause)
        elif not self._source.backlog_bytes():  # when spans wait too, the log has a line about the outage already
            warn_once("metrics", "runvigil: metrics cannot be sent; RUNVIGIL_METRICS=off stops trying (%s)", cause)
        return False

    def _make_provider(self) -> MeterProvider:
        from opentelemetry.sdk import metrics
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        exporter = exporters.make_exporter(self._config.uses_grpc)
        # With no interval it starts no thread. The SDK would raise on a wrong filter, and heed no timeout anyway.
        self._reader = PeriodicExportingMetricReader(exporter, math.inf, export_timeout_millis=30_000)
        filters = {"always_on": metrics.AlwaysOnExemplarFilter, "always_off": metrics.AlwaysOffExemplarFilter}
        chosen = filters.get(standard.text_of("OTEL_METRICS_EXEMPLAR_FILTER").lower(), metrics.TraceBasedExemplarFilter)
        return metrics.MeterProvider([self._reader], self._resource(), chosen(), shutdown_on_exit=False)
