"""Who exports: we do, through an exporter, or the application does, through its span processors."""

from collections.abc import Callable, Sequence

import msgspec
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from runvigil import _sdk
from runvigil._export import stock
from runvigil._export.otlp import OtlpExporter
from runvigil._export.otlp_settings import OtlpSettings, settings_from_environment
from runvigil._export.targets import target_of_exporter, target_of_settings
from runvigil._guard import warn_once
from runvigil._model.target import UNNAMED_SERVICE, ExportTarget
from runvigil._redaction.values import safe_name


class ExportPlan(msgspec.Struct, frozen=True):
    """How the journal's spans leave the process. The default plan exports nothing.

    Attributes:
        exporter: What the journal's spans are sent through.
        destination: Where they end up.
        exports_all_spans: If not, the application exports, and we give it only the runs that we had to close.
    """

    exporter: OtlpExporter | SpanExporter | None = None
    destination: ExportTarget | None = None
    exports_all_spans: bool = False

    def __str__(self) -> str:
        if self.destination is None:
            return "nothing is exported"
        who = "runvigil" if self.exports_all_spans else "the application"
        return f"{who} exports to {self.destination}"


def plan_export_through(exporter: SpanExporter | None) -> Callable[[Resource], ExportPlan]:
    """Plan for us to export all spans. The resource, which names the service, is often known only later.

    Args:
        exporter: None means OTLP, by the standard variables. A stock OTLP exporter only lends its settings to ours,
            which can tell what the backend answered. Any other exporter is called with spans.

    Raises:
        SettingsError: A standard variable is wrong.
    """
    if exporter is None:
        return _plan_otlp_export(OtlpExporter(settings_from_environment()))
    if stock.protocol_of(exporter) is not None and "export" not in vars(exporter):
        settings = stock.settings_of(exporter)
        if settings is not None:
            return _plan_otlp_export(OtlpExporter(settings))
        warn_once(
            "stock exporter",
            "runvigil: the settings of this OTLP exporter cannot be read, so its word is taken that spans arrived; "
            "use RunExporter() with the OTEL_EXPORTER_OTLP_* variables, or upgrade runvigil",
        )
    return lambda resource: ExportPlan(
        exporter, target_of_exporter(exporter, service_of(resource)), exports_all_spans=True
    )


def _plan_otlp_export(exporter: OtlpExporter) -> Callable[[Resource], ExportPlan]:
    def plan_for(resource: Resource) -> ExportPlan:
        return ExportPlan(exporter, target_of_settings(exporter.settings, service_of(resource)), exports_all_spans=True)

    return plan_for


def plan_application_export(processors: Sequence[SpanProcessor], resource: Resource) -> ExportPlan:
    """Plan for the application to export, through `processors`, which are all of its provider's but ours."""
    if not processors:
        return ExportPlan()
    service = service_of(resource)
    exporters = [exporter for exporter in map(_sdk.exporter_of, processors) if exporter is not None]
    targets = [target_of_exporter(exporter, service) for exporter in exporters]
    if len(targets) == 1:
        target = targets[0]
    else:
        endpoints = ", ".join(sorted(str(each) for each in targets))
        credentials = " ".join(sorted(each.credentials for each in targets if each.credentials))
        target = ExportTarget("its own exporters", endpoints, service, credentials)
    return ExportPlan(_ApplicationProcessorsExporter(processors), target)


def otlp_settings_of(plan: ExportPlan) -> OtlpSettings | None:
    """Those of the first OTLP exporter that the spans go through, ours or the application's."""
    if isinstance(plan.exporter, OtlpExporter):
        return plan.exporter.settings
    if isinstance(plan.exporter, _ApplicationProcessorsExporter):
        for exporter in map(_sdk.exporter_of, plan.exporter.processors):
            if exporter is not None and stock.protocol_of(exporter) is not None:
                return stock.settings_of(exporter)
    return None


def service_of(resource: Resource) -> str:
    """The service's name, without the name of the interpreter that the SDK adds to its default."""
    name = resource.attributes.get(SERVICE_NAME, "")
    if isinstance(name, str) and name.partition(":")[0] == UNNAMED_SERVICE:
        return UNNAMED_SERVICE
    return safe_name(name)


class _ApplicationProcessorsExporter(SpanExporter):
    """Gives spans to the application's processors, as if they had just ended."""

    def __init__(self, processors: Sequence[SpanProcessor]) -> None:
        self.processors = processors

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        for processor in self.processors:
            for span in spans:
                processor.on_end(span)
            processor.force_flush()
        return SpanExportResult.SUCCESS
