"""Putting a gap on the bill where the application's sampler drops a trace that used a model.

No processor is told of a dropped span, so we watch the sampler's decisions. We never change one.
"""

import random
from collections import deque
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler, SamplingResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, TraceState
from opentelemetry.util.types import Attributes

from runvigil import _dialects, _sdk
from runvigil._guard import report_fault
from runvigil._model.parsed import ParsedModelCall
from runvigil._patterns import lazy_pattern
from runvigil._processor.processor import RunProcessor
from runvigil._processor.tracker import tracker
from runvigil.attributes import SCOPE

_MAX_REMEMBERED_TRACES = 256
_SCOPE = InstrumentationScope(SCOPE)
# These instrumentations trace only agents and models, and many of their spans get their attributes after the start.
_AGENT_SCOPE = lazy_pattern(
    r"openinference|openlit|gen_?ai|openai|anthropic|lang(chain|fuse|graph)|litellm|llama_?index|pydantic-ai|crewai"
    r"|strands|autogen|haystack|agent_framework|vertex|bedrock|mistral|cohere|ollama|groq"
)
_random = random.SystemRandom()  # the application may seed the shared generator


def watch_sampler(provider: TracerProvider, processor: RunProcessor) -> None:
    """From now on, each dropped trace of an agent or a model call leaves one line of unknown cost on the bill."""
    gaps = _Gaps(processor, provider)

    def watched(sampler: Sampler, scope: str) -> Sampler:
        # Our own spans are recorded whatever the sampler says.
        if sampler is ALWAYS_ON or scope.startswith(SCOPE) or isinstance(sampler, _WatchedSampler):
            return sampler
        return _WatchedSampler(sampler, scope, gaps)

    _sdk.wrap_tracer_samplers(provider, watched)


class _Gaps:
    def __init__(self, processor: RunProcessor, provider: TracerProvider) -> None:
        self._processor = processor
        self._provider = provider
        self._traces: deque[int] = deque(maxlen=_MAX_REMEMBERED_TRACES)

    def record(self, context: Context | None, trace_id: int) -> None:
        """The gap is a model call with no usage. It is not sampled either, so it is journalled and never exported."""
        if trace_id in self._traces or tracker.meter_is_on:
            return  # the meter records a call whatever the sampler says
        self._traces.append(trace_id)
        parent = trace.get_current_span(context).get_span_context()
        known_parent = tracker.find(parent)
        if known_parent is not None and known_parent.is_tracked and not known_parent.sampled:
            return  # it is in a run of our own, which is marked as incomplete already
        span = _sdk.shadow_span(
            "calls that were not sampled",
            SpanContext(trace_id, _random.getrandbits(64), is_remote=False),
            parent if parent.is_valid else None,
            SpanKind.INTERNAL,
            {},
            self._processor,
            self._provider.resource,
            _SCOPE,
            _sdk.limits_of(self._provider),
        )
        span.start()
        tracker.aggregator.spans[_sdk.key_of(span)].parsed = ParsedModelCall(incomplete_reason="unsampled")
        span.end()


class _WatchedSampler(Sampler):
    """The sampler of one tracer."""

    def __init__(self, sampler: Sampler, scope: str, gaps: _Gaps) -> None:
        self._sampler = sampler
        self._traces_only_agents = _AGENT_SCOPE.search(scope) is not None
        self._gaps = gaps

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: SpanKind | None = None,
        attributes: Attributes = None,
        links: Sequence[Link] | None = None,
        trace_state: TraceState | None = None,  # no tracer passes it, and not every sampler takes it
    ) -> SamplingResult:
        result = self._sampler.should_sample(parent_context, trace_id, name, kind, attributes, links)
        if result.decision is Decision.DROP:
            try:
                if self._may_hide_a_call(attributes):
                    self._gaps.record(parent_context, trace_id)
            except Exception:
                report_fault("watching the sampler")
        return result

    def get_description(self) -> str:
        return self._sampler.get_description()

    def _may_hide_a_call(self, attributes: Attributes) -> bool:
        if attributes and not _dialects.MARKER_ATTRIBUTES.isdisjoint(attributes):
            return True
        return self._traces_only_agents
