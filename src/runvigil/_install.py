"""`install()`, `flush()`, `RunExporter` and the entry points: where a `Runtime` meets the application's provider."""

import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack, cast

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from runvigil import _sdk, _sigterm
from runvigil._config import Options, Settings, SettingsError, current_settings, load_settings, set_current_settings
from runvigil._config.unheeded import unheeded_variables
from runvigil._default_provider import global_provider, make_provider, plan_default_export
from runvigil._export.plan import ExportPlan, plan_application_export, plan_export_through
from runvigil._export.targets import port_mistakes
from runvigil._guard import log, report_fault, warn_once
from runvigil._metrics import configured_export
from runvigil._processor.processor import RunProcessor
from runvigil._processor.tracker import tracker
from runvigil._recording.provider import provider_in_use, run_processor_of, use_provider
from runvigil._recording.unsampled import watch_sampler
from runvigil._redaction.values import stricter_content
from runvigil._runtime import Runtime, running

if TYPE_CHECKING:
    from runvigil._budgets.keeper import BudgetKeeper

_FIXED_SETTINGS = ("home", "journal", "max_size", "max_age", "bill_max_age", "metrics", "heartbeat")

_installing = threading.RLock()
_installation: "Installation | None" = None


class RunExporter(SpanExporter):
    """An exporter that keeps spans on disk until the backend has them, through outages and restarts.

    Use it with any span processor. With runvigil installed on its provider it only names the destination, and spans
    reach it through the journal. Alone, it journals what its processor hands it.

    Args:
        exporter: the exporter to send through. By default spans go over OTLP, by the standard `OTEL_*` variables.

    Raises:
        SettingsError: if a setting or a standard variable is wrong.
    """

    def __init__(self, exporter: SpanExporter | None = None) -> None:
        self._wrapped = exporter
        self._plan_for = plan_export_through(exporter)
        self._settings = current_settings()
        self._runtime: Runtime | None = None  # the installed one, or else one of its own from the first span on
        if _installation is not None and self._settings.sigterm:
            _sigterm.handler.install()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Write spans to the journal, from where a thread sends them.

        Args:
            spans: spans that have ended.

        Returns:
            SUCCESS once they are queued, which does not mean that they have arrived: `force_flush` tells that.
        """
        try:
            if _installation is not None:
                _installation.plan()  # which finds this exporter, if it is on the installed provider
            for span in spans:
                runtime = self._runtime or self._make_runtime(span.resource)
                runtime.export(span)
        except Exception:
            report_fault("RunExporter.export")
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Send what waits.

        Args:
            timeout_millis: the longest time to wait.

        Returns:
            True if the backend has taken everything, and nothing was dropped or set aside since the last call.
        """
        return self._runtime is None or self._runtime.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        """Send what waits, for under three seconds, and stop the threads and the wrapped exporter."""
        if self._runtime is not None:
            self._runtime.close()
        if self._wrapped is not None:
            self._wrapped.shutdown()

    def _make_runtime(self, resource: Resource) -> Runtime:
        with _installing:
            if self._runtime is None:
                plan = self._plan_for(resource)
                self._runtime = Runtime(self._settings, lambda: resource, lambda: plan)
            return self._runtime


class Installation:
    """The provider that runvigil is installed on, and who exports its spans."""

    def __init__(
        self, provider: TracerProvider, options: Options, settings: Settings, own_plan: ExportPlan | None
    ) -> None:
        self.provider = provider
        self.options = options
        self.processor = run_processor_of(provider) or self._make_processor(options)
        self.processor._use_settings(settings)
        self.runtime = Runtime(settings, lambda: provider.resource, self.plan)
        self._own_plan = own_plan
        self._keeper: BudgetKeeper | None = None
        self._found_plan = ExportPlan()
        self._found_among: tuple[SpanProcessor, ...] | None = None
        self.runtime.attach(self.processor)
        if self.processor not in _sdk.processors_of(provider):
            provider.add_span_processor(self.processor)
        watch_sampler(provider, self.processor)

    def plan(self) -> ExportPlan:
        """Who exports. It is worked out again whenever the application adds a processor."""
        if self._own_plan is not None:
            return self._own_plan
        processors = _sdk.processors_of(self.provider)
        if processors is not self._found_among:
            self._found_plan = self._find_plan([each for each in processors if not isinstance(each, RunProcessor)])
            self._found_among = processors
        return self._found_plan

    def apply(self, options: Options) -> None:
        """Apply the options of a later call to `install()`."""
        given = _given(options)
        if not given:
            return
        before = current_settings()
        settings = _keep_content_limit(load_settings(self.options | given), self.processor)
        keeper = self._keeper or _make_keeper(settings)
        for name in _FIXED_SETTINGS:
            if name in given and getattr(settings, name) != getattr(before, name):
                raise SettingsError(f'{name} cannot change once runvigil is installed; it is "{getattr(before, name)}"')
        if self._keeper is not None and settings.budgets_url != before.budgets_url:
            raise SettingsError("budgets_url cannot change once runvigil keeps budgets")
        self.options = self.options | given
        self.processor._use_settings(settings)
        self.keep_budgets(keeper, settings)
        set_current_settings(settings)
        if "sigterm" in given:
            self.set_up_sigterm(settings)
        turn_meter(settings.meter)

    def keep_budgets(self, keeper: "BudgetKeeper | None", settings: Settings) -> None:
        if keeper is None:
            return
        keeper.settings = settings
        if self._keeper is None:
            self._keeper = keeper
            self.processor.budgets = keeper
            self.processor.observers = (keeper, *self.processor.observers)  # first, so that a flush includes its counts

    def set_up_sigterm(self, settings: Settings) -> None:
        if not settings.sigterm:
            _sigterm.handler.uninstall()
        elif self.plan().exports_all_spans:
            _sigterm.handler.install()

    def _make_processor(self, options: Options) -> RunProcessor:
        processor = RunProcessor(**options)
        processor._own_content = None  # what `install()` has set, a later call may change
        return processor

    def _find_plan(self, processors: list[SpanProcessor]) -> ExportPlan:
        for exporter in map(_sdk.exporter_of, processors):
            if isinstance(exporter, RunExporter):
                exporter._runtime = self.runtime
                return exporter._plan_for(self.provider.resource)
        return plan_application_export(processors, self.provider.resource)


def install(*, tracer_provider: trace.TracerProvider | None = None, **options: Unpack[Options]) -> None:
    """Add cost, buckets, the journal and metrics to the application's tracing, or set tracing up if there is none.

    Call it once at start-up, after the application's own tracing setup. Where there is none, spans are exported by the
    standard `OTEL_*` variables. A later call applies its options to the same installation.

    Args:
        tracer_provider: the SDK's provider to install on. By default it is the global one.
        **options: any setting, such as `content`, `cost_budget` or `home`; docs/reference.md lists them. One that is
            left out comes from a `RunProcessor` that the provider already has, the environment, or `runvigil.toml`.

    Raises:
        SettingsError: if a setting is wrong, if the provider is not the SDK's, or if a later call changes the
            provider, `home`, `journal`, `max_size`, `max_age`, `bill_max_age`, `metrics` or `heartbeat`.
    """
    with _installing:
        if _installation is None:
            _install(tracer_provider, options)
        elif tracer_provider is None or _sdk_provider(tracer_provider) is _installation.provider:
            _installation.apply(options)
        else:
            raise SettingsError(
                "tracer_provider cannot change: runvigil is installed on another provider in this process"
            )


def _install(given_provider: trace.TracerProvider | None, options: Options) -> None:
    """All that can fail on a wrong setting comes first, so that a refusal leaves nothing half installed."""
    global _installation
    found = given_provider or global_provider()
    is_our_provider = given_provider is None and isinstance(found, trace.ProxyTracerProvider)
    provider = make_provider() if is_our_provider else _sdk_provider(found)
    if (processor := run_processor_of(provider)) is not None:
        options = processor._options | _given(options)  # so that `content="none"` there is not undone here
    settings = _keep_content_limit(load_settings(options), processor)
    if _sdk.is_disabled(provider):
        set_current_settings(settings)
        return
    own_plan = plan_default_export(provider.resource) if is_our_provider else None
    metrics_export = configured_export() if settings.metrics else None
    keeper = _make_keeper(settings)

    set_current_settings(settings)
    installation = _installation = Installation(provider, options, settings, own_plan)
    installation.keep_budgets(keeper, settings)
    if is_our_provider:
        trace.set_tracer_provider(provider)
    use_provider(provider)
    if logging_module := sys.modules.get("runvigil._logging"):  # `setup_logging` may have been called
        logging_module.observe(installation.processor)
    installation.set_up_sigterm(settings)
    plan = installation.plan()
    if settings.metrics:
        application_exports = not is_our_provider and not plan.exports_all_spans
        installation.runtime.add_metrics(None if application_exports else metrics_export)
    installation.runtime.warnings = _warn_of_variables(settings, plan, is_our_provider)
    installation.runtime.start()
    turn_meter(settings.meter)
    journal = f"journal in {settings.home}" if settings.journal else "no journal"
    log.info("runvigil: installed; %s; %s", plan, journal)


def _make_keeper(settings: Settings) -> "BudgetKeeper | None":
    """A process that has no shared budget never imports them."""
    if not settings.budgets:
        return None
    from runvigil._budgets.keeper import BudgetKeeper

    return BudgetKeeper(settings)


def turn_meter(on: bool) -> None:
    """A process that never turns the meter on never imports it."""
    if on != tracker.meter_is_on:
        from runvigil._meter.switch import meter

        meter.turn(on)


def _warn_of_variables(settings: Settings, plan: ExportPlan, is_our_provider: bool) -> list[str]:
    sentences = unheeded_variables(
        made_provider=is_our_provider, exports=plan.exports_all_spans, sends_heartbeats=bool(settings.heartbeat)
    )
    sentences += port_mistakes(plan.destination)
    for sentence in sentences:
        warn_once(("variable", sentence), "runvigil: %s", sentence)
    return sentences


def _keep_content_limit(settings: Settings, processor: RunProcessor | None) -> Settings:
    """`install()` may keep less content than the application's own `RunProcessor` was told to, but never more."""
    if processor is None:
        return settings
    content = stricter_content(processor._own_content, settings.content)
    if content != settings.content:
        message = 'runvigil: content stays "%s", as the RunProcessor on this provider was told; "%s" is ignored'
        warn_once("content", message, content, settings.content)
    return replace(settings, content=content)


def _given(options: Options) -> Options:
    return cast(Options, {name: value for name, value in options.items() if value is not None})


def _sdk_provider(provider: object) -> TracerProvider:
    inner = getattr(provider, "provider", provider)  # Logfire puts a proxy in front of the SDK's
    if isinstance(inner, TracerProvider):
        return inner
    raise SettingsError(
        f"the tracer provider is a {type(provider).__module__}.{type(provider).__qualname__}, and runvigil needs the "
        "OpenTelemetry SDK's; pass an opentelemetry.sdk.trace.TracerProvider as tracer_provider="
    )


def installed() -> Installation | None:
    return _installation


def flush(timeout: float = 30) -> bool:
    """Send what waits, and wait for it. A serverless handler calls this before it returns. It never raises.

    Args:
        timeout: the longest time to wait, in seconds.

    Returns:
        Where runvigil exports: True if the backend has taken everything, and nothing was dropped or set aside since the
        last call. Where the application exports: the answer of its provider's `force_flush`.
    """
    try:
        deadline = time.monotonic() + timeout
        provider = provider_in_use()
        results = []
        if hasattr(provider, "force_flush"):
            results.append(provider.force_flush(int(timeout * 1000)))
        for runtime in list(running):
            if runtime.processor is None:  # that of a `RunExporter` used alone, which no provider flushes
                results.append(runtime.flush(max(deadline - time.monotonic(), 0)))
        return all(results)
    except Exception:
        report_fault("flush")
        return False


class Instrumentor:
    """What `opentelemetry-instrument` loads."""

    def instrument(self, tracer_provider: trace.TracerProvider | None = None, **others: object) -> None:
        try:
            install(tracer_provider=tracer_provider)
        except SettingsError as error:  # raising would keep the instrumentors after this one from loading
            log.error("runvigil is not installed: %s", error)
