"""What the two Collector configurations and Jaeger's do with spans, sent here by the bare SDK at chosen moments."""

import re
import signal
import subprocess
from collections import Counter

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import StatusCode, set_span_in_context

from runvigil.attributes import BUCKET, TOTAL_USD
from support.programs import loopback, require
from support.servers import CONFIG, Collector, Jaeger, eventually


class Sender:
    def __init__(self, collector, service):
        provider = TracerProvider(resource=Resource({"service.name": service}), shutdown_on_exit=False)
        self.tracer = provider.get_tracer("test")
        self._url = f"{collector.http_url}/v1/traces"

    def span(self, name, parent=None, **options):
        span = self.tracer.start_span(name, parent and set_span_in_context(parent), **options)
        span.end()
        return span

    def run(self, name, bucket="ok", usd=0.01, parent=None):
        """A run's spans in the order in which they end: its one call, then itself."""
        run = self.span(name, parent, attributes={BUCKET: bucket, TOTAL_USD: usd})
        return self.span(f"call of {name}", run), run

    def offer(self, *spans, timeout=30):
        exporter = OTLPSpanExporter(self._url, timeout=timeout)
        try:
            return exporter.export(spans) is SpanExportResult.SUCCESS
        finally:
            exporter.shutdown()

    def send(self, *spans):
        assert self.offer(*spans)


def production(folder, jaeger, **settings):
    settings = {"KEEP_PERCENT": 0, "WAIT_AFTER_ROOT": "1s"} | settings
    return Collector(folder, jaeger, config="collector-production.yaml", **settings)


def settle(collector, traces):
    """Wait until the sampler has judged this many traces, and what it kept has left."""
    eventually(lambda: collector.own_metric("otelcol_processor_tail_sampling_global_count_traces_sampled") >= traces)
    eventually(lambda: collector.own_metric("otelcol_exporter_queue_size") == 0)


def names(jaeger, service):
    return Counter(span.name for span in jaeger.spans(service))


def whole(*runs):
    return Counter(name for run in runs for name in (run, f"call of {run}"))


@pytest.mark.slow
def test_sampling_keeps_failed_and_costly_runs_whole_and_once(tmp_path, jaeger, service):
    with production(tmp_path, jaeger, KEEP_ABOVE_USD=0.5) as collector:
        sender = Sender(collector, service)
        runs = [sender.run(bucket, bucket) for bucket in ("ok", "error", "tool", "budget")]
        runs += [sender.run("costly", usd=0.51), sender.run("at the limit", usd=0.5)]
        request = sender.span("request")
        runs.append(sender.run("inner", "error", parent=request))
        sender.send(*(call for call, _ in runs))
        # The runs go on for longer than it takes another trace to be judged.
        sender.send(sender.span("no agent's"))
        settle(collector, 1)
        sender.send(*(run for _, run in runs), request)
        settle(collector, 8)
    assert names(jaeger, service) == whole("error", "tool", "budget", "costly", "inner") + Counter(["request"])


@pytest.mark.slow
def test_sampling_keeps_a_share_of_the_rest_whole(tmp_path, jaeger, service):
    with production(tmp_path, jaeger, KEEP_PERCENT=25) as collector:
        sender = Sender(collector, service)
        sender.send(*(span for _ in range(1000) for span in sender.run("fine")))
        settle(collector, 1000)
    kept = Counter(span.trace_id for span in jaeger.spans(service))
    assert set(kept.values()) == {2}
    assert 170 < len(kept) < 330  # six standard deviations


@pytest.mark.slow
def test_a_run_that_outlasts_the_samplers_wait_is_kept_whole(tmp_path, jaeger, service):
    with production(tmp_path, jaeger, WAIT_FOR_ROOT="2s") as collector:
        sender = Sender(collector, service)
        call, run = sender.run("long")
        sender.send(call)
        settle(collector, 1)
        sender.send(run)
        eventually(lambda: names(jaeger, service) == whole("long"))


@pytest.mark.slow
def test_a_run_that_fails_after_its_trace_was_dropped_keeps_its_own_span(tmp_path, jaeger, service):
    with production(tmp_path, jaeger) as collector:
        sender = Sender(collector, service)
        request = sender.span("request")
        sender.send(request)
        settle(collector, 1)
        sender.send(*sender.run("background", "error", parent=request))
        settle(collector, 1)
    assert names(jaeger, service) == {"background": 1}


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_restart_loses_nothing_that_the_collector_had_queued(tmp_path, service, how):
    with Jaeger(tmp_path) as jaeger, production(tmp_path, jaeger) as collector:
        jaeger.stop()
        sender = Sender(collector, service)
        runs = [f"run {number}" for number in range(300)]
        sender.send(*(span for name in runs for span in sender.run(name, "error")))
        eventually(lambda: collector.own_metric("otelcol_processor_tail_sampling_global_count_traces_sampled") == 300)
        collector.stop(how)
        jaeger.start()
        collector.start()
        eventually(lambda: names(jaeger, service) == whole(*runs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "kept"), [(signal.SIGTERM, whole("open")), (signal.SIGKILL, {"open": 1})], ids=["SIGTERM", "SIGKILL"]
)
def test_calls_of_an_open_run_survive_a_stop_of_the_sampler_but_not_its_crash(tmp_path, jaeger, service, how, kept):
    with production(tmp_path, jaeger) as collector:
        sender = Sender(collector, service)
        call, run = sender.run("open", "error")
        sender.send(call)
        collector.stop(how)
        collector.start()
        sender.send(run)
        settle(collector, 1)
    assert names(jaeger, service) == kept


@pytest.mark.slow
def test_at_its_memory_limit_the_collector_refuses_spans(tmp_path, jaeger, service):
    with production(tmp_path, jaeger, MEMORY_LIMIT_MIB=1) as collector:
        sender = Sender(collector, service)
        eventually(lambda: not sender.offer(*sender.run("fine"), timeout=0.5))
        assert collector.own_metric("otelcol_receiver_refused_spans") >= 2


@pytest.mark.slow
def test_the_collector_has_the_metrics_that_the_alerts_ask_for(tmp_path, jaeger, service):
    wanted = set(re.findall(r"otelcol_\w+", (CONFIG / "prometheus" / "rules.yaml").read_text()))
    with production(tmp_path, jaeger) as collector:
        sender = Sender(collector, service)
        sender.send(*sender.run("fine"))
        settle(collector, 1)
        with loopback.open(f"http://{collector.telemetry_address}/metrics") as response:
            assert set(re.findall(r"(?m)^otelcol_\w+", response.read().decode())) > wanted != set()


def test_the_lines_for_an_existing_collector_are_a_valid_configuration(tmp_path):
    (lines,) = re.findall(r"(?s)```yaml\n(.*?)```", (CONFIG.parent / "docs" / "jaeger.md").read_text())
    (tmp_path / "own.yaml").write_text(lines)
    assert subprocess.run([require("otelcol"), "validate", "--config=own.yaml"], check=False).returncode == 0


def test_the_small_collector_accepts_only_what_jaeger_has_stored_for_good(tmp_path, service):
    with Jaeger(tmp_path) as jaeger, Collector(tmp_path, jaeger) as collector:
        sender = Sender(collector, service)
        sender.send(*sender.run("before"))
        jaeger.stop()
        assert not sender.offer(*sender.run("meanwhile"), timeout=0.5)
        jaeger.start()
        assert names(jaeger, service) == whole("before")


@pytest.mark.parametrize("config", ["collector.yaml", "collector-production.yaml"])
def test_a_value_too_long_for_jaegers_store_is_cut_and_its_span_kept(tmp_path, jaeger, service, config):
    with Collector(tmp_path, jaeger, config=config) as collector:
        sender = Sender(collector, service)
        long, cut = "字" * 100_000, "字" * 20_000
        span = sender.tracer.start_span(long, attributes={BUCKET: "error", "text": long, "list": [long], "count": 3})
        span.add_event(long, {"text": long, "list": [long]})
        span.set_status(StatusCode.ERROR, long)
        span.end()
        sender.send(span, sender.span("no events", attributes={BUCKET: "error", "text": long}))
        eventually(lambda: len(jaeger.spans(service)) == 2)
    stored, plain = jaeger.spans(service)
    assert (stored.name, stored.events[0].name, plain.attributes["text"]) == (cut, cut, cut)
    assert stored.attributes.items() >= {"text": cut, "list.0": cut, "count": 3}.items()
    assert stored.events[0].attributes == {"text": cut, "list.0": cut}
