import random
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags, TraceState

import runvigil
from runvigil._export import codec, wire
from runvigil._export.batches import BatchExporter
from runvigil._export.plan import plan_export_through
from runvigil._journal.conversion import ended_record, resource_and_scope
from runvigil._journal.packing import pack
from support.traced import ask


def queued(spans):
    return [pack(resource_and_scope(span.resource, span.instrumentation_scope), ended_record(span)) for span in spans]


def export_through(exporter, spans):
    plan = plan_export_through(exporter)(spans[0].resource)
    assert BatchExporter(plan.exporter).export(queued(spans)).received


def varied_spans(traced):
    remote = SpanContext(7, 8, True, TraceFlags(1), TraceState([("vendor", "x")]))
    tracer = traced.provider.get_tracer("lib", "1.2", "https://example.com/schema", {"flavour": "plain"})
    values = {"text": "字", "empty": "", "flag": False, "zero": 0, "ratio": 0.5, "list": [1, 2], "none": []}
    with trace.use_span(NonRecordingSpan(remote)):
        for kind in SpanKind:
            span = tracer.start_span("span", kind=kind, attributes=values, links=[Link(remote, {"why": "retry"})])
            span.set_attributes({f"key.{n}": n for n in range(130)})
            for _ in range(130):
                span.add_event("event", values)
            span.set_status(StatusCode.ERROR, "boom")
            span.end()
    with runvigil.run("bot") as run:
        ask(run)
    return traced.spans


def by_span(request):
    return [
        (group.resource, group.schema_url, scope.scope, scope.schema_url, span)
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def test_a_span_leaves_the_journal_as_the_stock_encoder_would_have_sent_it(traced):
    spans = varied_spans(traced)
    expected = by_span(encode_spans(spans))
    assert by_span(ExportTraceServiceRequest.FromString(wire.encode_request(queued(spans)))) == expected
    assert by_span(encode_spans([codec.decode_span(span) for span in queued(spans)])) == expected


def test_values_of_any_type_and_size_are_sent_as_the_stock_encoder_would_send_them(traced, monkeypatch):
    monkeypatch.setattr(wire, "_MAX_REMEMBERED", 50)
    chance = random.Random(5)

    def text():
        length = chance.choice([0, 1, 40, 125, 16_380]) + chance.randrange(5)  # around the sizes of a length's bytes
        return chance.choice("a字\n😀") * length

    def number():
        return chance.choice([1, -1]) * (2 ** chance.randrange(64) - 1)

    scalars = [text, number, lambda: -(2**63), chance.random, lambda: chance.random() < 0.5, lambda: float("inf")]

    def attributes():
        made = {f"key{text()}": chance.choice(scalars)() for _ in range(chance.randrange(6))}
        item = chance.choice(scalars)
        return made | {
            "list": [item() for _ in range(chance.randrange(4))],
            "bytes": chance.randbytes(3).hex().encode(),
        }

    for _ in range(150):
        span = traced.tracer.start_span(text(), attributes=attributes(), start_time=chance.randrange(1, 2**63))
        span.add_event(text(), attributes(), chance.randrange(1, 2**63))
        span.set_status(chance.choice(list(StatusCode)))
        span.end()
    sent = ExportTraceServiceRequest.FromString(wire.encode_request(queued(traced.spans)))
    assert by_span(sent) == by_span(encode_spans(traced.spans))


def test_an_integer_past_64_bits_is_sent_as_text_at_any_depth(traced):
    traced.tracer.start_span("span").end()
    [span] = traced.spans
    record = ended_record(span)
    record.attributes = {"large": 2**63, "list": [2**64 - 1, 2**63 - 1, None]}
    packed = pack(resource_and_scope(span.resource, span.instrumentation_scope), record)
    [(*_, sent)] = by_span(ExportTraceServiceRequest.FromString(wire.encode_request([packed])))
    large, listed = (attribute.value for attribute in sent.attributes)
    assert large == AnyValue(string_value=str(2**63))
    expected = [AnyValue(string_value=str(2**64 - 1)), AnyValue(int_value=2**63 - 1), AnyValue()]
    assert list(listed.array_value.values) == expected


def test_a_stock_exporter_gets_the_ready_request_and_is_not_patched(traced, backend):
    exporter = OTLPSpanExporter(f"{backend.url}/v1/traces")
    codec._decode_source.cache_clear()
    export_through(exporter, varied_spans(traced))
    assert codec._decode_source.cache_info().misses == 0  # so no span was ever built from them
    assert sys.modules[OTLPSpanExporter.__module__].encode_spans is encode_spans
    exporter.export(traced.spans)
    assert backend.spans[:7] == backend.spans[7:]


def test_what_an_exporter_changes_in_a_span_is_what_it_sends(traced, backend):
    class Redacting(OTLPSpanExporter):
        def export(self, spans):
            for span in spans:
                span._attributes = {}
            return super().export(spans)

    export_through(Redacting(f"{backend.url}/v1/traces"), varied_spans(traced))
    assert [span.attributes for span in backend.spans] == [{}] * 7
