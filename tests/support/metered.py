"""Programs that record metrics, each in a process of its own: a process has one installation and one provider."""

import json
import os
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

# A token costs a dollar, and half of that from the cache.
PRELUDE = """
import json, multiprocessing, os, signal, sys, time
from contextlib import suppress
from opentelemetry import trace
import runvigil
from runvigil._metrics import record_probe, record_restart

os.environ["RUNVIGIL_RATES"] = json.dumps(dict.fromkeys(["m", "m-1"], dict(input=1e6, output=1e6, cache_read=5e5)))

def spend(run, tokens, model="m", cached=0):
    with run.model_call(model) as call:
        call.record(usage={"inputTokens": tokens, "outputTokens": 0, "cachedTokens": cached})

def work(name="bot", tokens=1):
    with runvigil.run(name) as run:
        spend(run, tokens)

def report(scope, tokens, model="m", cached=0):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, "gen_ai.response.id": "r1"}
    usage = {"input_tokens": tokens, "output_tokens": 0, "cache_read.input_tokens": cached}
    attributes |= {f"gen_ai.usage.{key}": count for key, count in usage.items()}
    return trace.get_tracer(scope).start_span("chat", attributes=attributes)
"""
APPLICATIONS_PROVIDER = """
from opentelemetry.metrics import set_meter_provider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

reader = InMemoryMetricReader()
provider = MeterProvider([reader])

def collect():
    data = reader.get_metrics_data()
    scopes = [scope for scope in data.resource_metrics[0].scope_metrics if scope.scope.name == "runvigil"]
    points = [(metric.name, point) for scope in scopes for metric in scope.metrics for point in metric.data.data_points]
    values = [(name, dict(p.attributes), p.value if hasattr(p, "value") else p.count) for name, p in points]
    print(json.dumps(values), flush=True)
"""


class Points(list):
    """Of (name, labels, value). A histogram's value is its count."""

    def by(self, name, *keys):
        sums = {}
        for labels, value in ((labels, value) for each, labels, value in self if each == f"runvigil.{name}"):
            key = " ".join(labels.get(key, "-") for key in keys)
            sums[key] = sums.get(key, 0) + value
        return sums

    def total(self, name):
        return self.by(name).get("")


AGENT, BUCKET, MODEL = "gen_ai.agent.name", "runvigil.failure.bucket", "runvigil.model"


def execute(*parts, status=0, **variables):
    source = "".join(map(textwrap.dedent, [PRELUDE, *parts]))
    command, env = [sys.executable, "-c", source], os.environ | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == status, done.stderr
    assert "internal fault" not in done.stderr, done.stderr
    return done


def collections(program, setup="set_meter_provider(provider); runvigil.install()\n", **variables):
    output = execute(APPLICATIONS_PROVIDER, setup, program, **variables).stdout
    return [Points(json.loads(line)) for line in output.splitlines()]


class Backend(ThreadingHTTPServer):
    """It keeps each process's latest report of each metric. Like the Collector, it keeps one that a report lacks."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}
        self.statuses, self.requests, self.reports = {}, 0, {}
        self.services_that_spent = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def points(self):
        return Points(point for report in list(self.reports.values()) for point in report)

    def keep(self, body):
        (group,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
        points = []
        (ours,) = (scope for scope in group.scope_metrics if scope.scope.name == "runvigil")
        for metric in ours.metrics:
            for point in getattr(metric, metric.WhichOneof("data")).data_points:
                value = point.count if metric.HasField("histogram") else point.as_int or point.as_double
                points.append((metric.name, {pair.key: pair.value.string_value for pair in point.attributes}, value))
        reports = {}
        for name, labels, value in points:
            reports.setdefault((labels["runvigil.instance"], name), []).append((name, labels, value))
        self.reports.update(reports)
        if any(name == "runvigil.cost.usd" for name, _, _ in points):
            resource = {pair.key: pair.value.string_value for pair in group.resource.attributes}
            self.services_that_spent.add(resource["service.name"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.statuses.get(self.path, 200)
        if self.path == "/v1/metrics":
            self.server.requests += 1
            self.server.keep(body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
