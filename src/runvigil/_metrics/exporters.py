"""The SDK's OTLP exporters for metrics: where the standard variables send them, and what became of an export."""

import hashlib
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from runvigil._config import SettingsError, otlp_protocol, otlp_variable, standard
from runvigil._imports import background_imports
from runvigil._model.target import ExportTarget
from runvigil._patterns import lazy_pattern
from runvigil._redaction.credentials import mask_credentials
from runvigil._text import printable

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricExporter

EXPORTER_LOGS = (
    "opentelemetry.exporter.otlp.proto.http.metric_exporter",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
    "opentelemetry.sdk.metrics._internal.export",
)
_TAKES_NO_METRICS = lazy_pattern(r"code: (404|405|501|StatusCode.UNIMPLEMENTED)")
_DEFAULT_TIMEOUT = 10.0  # seconds
_MAX_TIMEOUT = 3600.0


def configured_target(service: str) -> ExportTarget | None:
    """Where the standard variables send metrics, in a form that holds no key. None if they name no endpoint."""
    name, endpoint = otlp_variable("METRICS", "ENDPOINT")
    if not endpoint or not standard.is_otlp_selected("METRICS"):
        return None
    protocol = otlp_protocol("METRICS")
    if protocol != "grpc" and "METRICS" not in name:
        endpoint = endpoint.removesuffix("/") + "/v1/metrics"
    credentials = configured_credentials()
    if "@" in endpoint or "?" in endpoint:  # a login or a query may hold a key
        credentials = _fingerprint(endpoint + credentials)
        endpoint = f"address-{_fingerprint(endpoint)}"
    return ExportTarget(protocol, endpoint, service, credentials)


def configured_credentials() -> str:
    """A fingerprint of what the standard variables add to each request. Empty if there is nothing."""
    secrets = [otlp_variable("METRICS", suffix)[1] for suffix in ("HEADERS", "CLIENT_CERTIFICATE")]
    if not any(secrets):
        return ""
    return _fingerprint("\n".join(secrets))


def prefers_delta() -> bool:
    return standard.text_of("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE").lower() == "delta"


def make_exporter(uses_grpc: bool, endpoint: str | None = None, max_timeout: float = _MAX_TIMEOUT) -> "MetricExporter":
    """By the standard variables, but for an `endpoint` that is given."""
    timeout = min(standard.otlp_timeout("METRICS") or _DEFAULT_TIMEOUT, max_timeout)

    def load() -> "MetricExporter":
        if uses_grpc:
            from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

            return over_grpc.OTLPMetricExporter(endpoint, timeout=timeout)
        from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

        return over_http.OTLPMetricExporter(endpoint, timeout=timeout)

    try:
        return background_imports.run(load)
    except Exception as error:
        message = f"the OTEL_EXPORTER_OTLP_* variables give no exporter for metrics: {error!r}"
        raise SettingsError(message) from error


def cause_of_failure(records: Iterable[logging.LogRecord]) -> str | None:
    """The last error that an exporter logged, fit to be shown."""
    errors = [record.getMessage() for record in records if record.levelname == "ERROR"]
    if not errors:
        return None
    return printable(mask_credentials(errors[-1])[:400])


def takes_no_metrics(cause: str) -> bool:
    """Whether the failure is that of a backend for traces alone."""
    return bool(_TAKES_NO_METRICS.search(cause))


def _fingerprint(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:8]
