"""What a provider has been given, and changing where its tracers send their spans."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, Tracer, TracerProvider, _UnsetLimits
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler
from opentelemetry.trace import ProxyTracer

from runvigil._config.standard import span_limits


def limits_of(provider: object) -> SpanLimits:
    """No limits, for a provider that is not the SDK's."""
    return getattr(provider, "_span_limits", _UnsetLimits)


def processors_of(provider: object) -> tuple[SpanProcessor, ...]:
    """The same tuple until a processor is added. Empty for a provider that is not the SDK's."""
    return getattr(getattr(provider, "_active_span_processor", None), "_span_processors", ())


def wrap_tracer_samplers(provider: TracerProvider, wrap: Callable[[Sampler, str], Sampler]) -> None:
    """Give each of the provider's tracers, present and future, the result of `wrap(its sampler, its scope's name)`."""
    get_tracer = provider.get_tracer

    def wrapped(tracer: Any) -> object:
        if isinstance(tracer, Tracer):
            tracer.sampler = wrap(tracer.sampler, tracer._instrumentation_scope.name)
        return tracer

    vars(provider)["get_tracer"] = lambda *args, **kwargs: wrapped(get_tracer(*args, **kwargs))
    for tracer in list(getattr(provider, "_tracers", {}).values()):  # older SDKs keep no list of their tracers
        wrapped(tracer)


def is_disabled(provider: object) -> bool:
    """By `OTEL_SDK_DISABLED`."""
    return bool(getattr(provider, "_disabled", False))


def is_shut_down(meter_provider: object) -> bool:
    return bool(getattr(meter_provider, "_shutdown", False))


def exporter_of(processor: SpanProcessor) -> object:
    return getattr(processor, "span_exporter", None)


def bare_provider() -> TracerProvider:
    """With no processor, and at work even under `OTEL_SDK_DISABLED`."""
    provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False, span_limits=SpanLimits(**span_limits()))
    provider._disabled = False
    return provider


@contextmanager
def diverted_tracers(
    fallback: TracerProvider, choose: Callable[[tuple[SpanProcessor, ...]], SpanProcessor]
) -> Iterator[None]:
    """For users' tests: every span that starts in the block is sampled, and goes to one processor only.

    `choose` is given the processors of the span's provider, and returns the one to use in their place. Tracers that
    are still waiting for a global provider use `fallback`.
    """
    tracer_class = cast(Any, Tracer)
    proxy_class = cast(Any, ProxyTracer)
    start_span = tracer_class.start_span
    resolve = vars(ProxyTracer)["_tracer"]

    def start_diverted(tracer: Tracer, *args: Any, **kwargs: Any) -> object:
        processor = choose(getattr(tracer.span_processor, "_span_processors", ()))
        return start_span(_DivertedTracer(tracer, processor), *args, **kwargs)

    def resolve_diverted(proxy: ProxyTracer) -> object:
        tracer = resolve.fget(proxy)
        if tracer is proxy._noop_tracer:
            return fallback.get_tracer(proxy._instrumenting_module_name)
        return tracer

    tracer_class.start_span = start_diverted
    proxy_class._tracer = property(resolve_diverted)
    try:
        yield
    finally:
        tracer_class.start_span = start_span
        proxy_class._tracer = resolve


class _DivertedTracer:
    """A tracer with another sampler and processor. It is not a copy, since OpenInference's tracers refuse that."""

    def __init__(self, tracer: Tracer, processor: SpanProcessor) -> None:
        self._diverted = tracer
        self.sampler = ALWAYS_ON
        self.span_processor = processor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._diverted, name)
