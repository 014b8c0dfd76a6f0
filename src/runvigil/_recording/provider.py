"""Which tracer provider our own spans are started on."""

from opentelemetry import trace
from opentelemetry.trace import TracerProvider

from runvigil import _sdk
from runvigil._processor.processor import RunProcessor

_installed: TracerProvider | None = None
provider_overrides: list[TracerProvider] = []  # while `capture()` is active


def use_provider(provider: TracerProvider | None) -> TracerProvider | None:
    """Record on `provider` from now on, or with None on the global one. Returns the earlier choice."""
    global _installed
    earlier = _installed
    _installed = provider
    return earlier


def provider_in_use() -> TracerProvider:
    if provider_overrides:
        return provider_overrides[-1]
    return application_provider()


def application_provider() -> TracerProvider:
    return _installed or trace.get_tracer_provider()


def run_processor_of(provider: object) -> RunProcessor | None:
    for processor in _sdk.processors_of(provider):
        if isinstance(processor, RunProcessor):
            return processor
    return None
