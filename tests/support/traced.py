"""A provider as an application sets one up, with its exporter registered before the RunProcessor."""

import json

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import runvigil

BUCKET = "runvigil.failure.bucket"


class Traced:
    def __init__(self, sampler=None, is_exported=True, **options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(sampler, shutdown_on_exit=False)
        if is_exported:
            self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.processor = runvigil.RunProcessor(**options)
        self.provider.add_span_processor(self.processor)
        self.tracer = self.provider.get_tracer("app")

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    @property
    def runs(self):
        return [span for span in self.spans if BUCKET in span.attributes]

    @property
    def run(self):
        (run,) = self.runs
        return run

    def named(self, name):
        (span,) = (span for span in self.spans if span.name in (name, f"invoke_agent {name}"))
        return span

    def everything(self):
        """All the text that would be exported."""
        return json.dumps([json.loads(span.to_json()) for span in self.spans], ensure_ascii=False)


def ours(span):
    """Our attributes, without the prefix."""
    return {key.removeprefix("runvigil."): value for key, value in span.attributes.items() if "runvigil." in key}


def event_names(span):
    return [event.name for event in span.events]


def proof(span):
    (event,) = (event for event in span.events if event.attributes["seq"] == span.attributes["runvigil.failure.seq"])
    return event


def ask(run, given=100, made=10, model="gpt-4o", cached=0):
    """One model call. At gpt-4o's rates the default one costs $0.00035."""
    with run.model_call(model, provider="openai") as call:
        call.record(usage=runvigil.Usage(input_tokens=given, output_tokens=made, cache_read_tokens=cached))


def chat(given=100, made=10, model="gpt-4o", **more):
    """The attributes of someone else's span for a model call."""
    counts = {"gen_ai.usage.input_tokens": given, "gen_ai.usage.output_tokens": made}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, **counts, **more}
