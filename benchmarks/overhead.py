"""What runvigil costs, beside the bare OpenTelemetry SDK. Each side is a process; this one is their OTLP receiver."""

import argparse
import gzip
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

WORKLOADS = Path(__file__).with_name("workloads.py")
SPANS, EVENTS = 11, 36  # in one run
TURN = 200  # runs
TURNS_IN_A_PROCESS = 10
BARE_START = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""

arrived = Counter()


class Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/v1/traces"):
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            side = self.path.split("/")[1]
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in (span for scope in group.scope_spans for span in scope.spans):
                    arrived.update({(side, "spans"): 1, (side, "events"): len(span.events)})
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


class Bench:
    def __init__(self, port, folder):
        self.port, self.folder = port, folder

    def start(self, side, *arguments, python=sys.executable):
        ours = ("OTEL_", "RUNVIGIL_", "PYTHON")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env = inherited | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}/{side}",
            "RUNVIGIL_HOME": str(self.folder / side),
            "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode"),
            "NO_PROXY": "127.0.0.1",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([python, *arguments], env=env, cwd=self.folder, text=True, **pipes)

    def measure(self, side, *arguments):
        return json.loads(self.start(side, WORKLOADS, *arguments).communicate()[0])

    def cpu(self, sides, turns, events, pythons=None):
        """Each side is compared with the first within a turn, so that noise hits them alike.

        Two processes with the same code differ by a few percent, so the turns are spread over several.
        """
        starts = range(0, turns, TURNS_IN_A_PROCESS)
        rounds = [self.take_turns(sides, min(TURNS_IN_A_PROCESS, turns - start), pythons or {}) for start in starts]
        runs = (turns + len(rounds)) * TURN
        times = {side: [seconds for each in rounds for seconds in each[side]] for side in sides}
        for side in sides:
            expect(side, spans=runs * SPANS, events=runs * events)
            ratios = [own / bare for own, bare in zip(times[side], times[sides[0]], strict=True)]
            low, middle, high = statistics.quantiles(ratios)
            micros = statistics.median(times[side]) * 1e6
            print(f"  {side:<21}{micros:7.0f} µs a run  {middle:.2f}×  (quartiles {low:.2f} to {high:.2f})")

    def take_turns(self, sides, turns, pythons):
        """For each side, the CPU seconds of a run in each turn of a new process, after a turn to warm up."""
        times = {side: [] for side in sides}
        with ExitStack() as stack:
            workers = {}
            for side in sides:
                worker = self.start(side, WORKLOADS, "cpu", side, python=pythons.get(side, sys.executable))
                workers[side] = stack.enter_context(worker)
                stack.callback(worker.communicate)
            for _ in range(turns + 1):
                for side, worker in workers.items():
                    print(TURN, file=worker.stdin, flush=True)
                    times[side].append(json.loads(worker.stdout.readline()))
        return {side: each[1:] for side, each in times.items()}

    def startup(self, turns):
        times = {"bare": [], "runvigil": []}
        for _ in range(turns + 1):
            for side, code in (("bare", BARE_START), ("runvigil", "import runvigil; runvigil.install()")):
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                self.start("start", "-c", code).communicate()
                times[side].append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        times = {side: each[1:] for side, each in times.items()}  # the first turn compiles, as installing a wheel does
        ratio = statistics.median(own / bare for bare, own in zip(*times.values(), strict=True))
        bare, own = (statistics.median(each) * 1000 for each in times.values())
        print(f"  bare {bare:.0f} ms, runvigil {own:.0f} ms  {ratio:.2f}×")

    def pauses(self):
        millis = self.measure("pause", "longest_pause")
        print(f"  an event, with 600 runs open: median {millis['median']:.3f} ms, longest {millis['longest']:.1f} ms")
        for model_seconds in ("0.5", "0"):
            times = [self.measure("first", "first_priced_call", model_seconds) for _ in range(9)]
            figures = f"median {statistics.median(times):.1f} ms, longest {max(times):.1f} ms"
            print(f"  the first priced call, if the model takes {model_seconds} s: {figures}")

    def scale(self, share):
        for work, count, spans in (
            ("many_runs", int(100_000 * share), lambda count: count * SPANS),
            ("many_at_once", 1000, lambda count: 4 * count * SPANS),
            ("many_deltas", int(1_000_000 * share), lambda count: 1),
        ):
            quarters = self.measure(work, work, str(count))
            expect(work, spans=spans(count))
            figures = ", ".join(f"{seconds:.1f} s {megabytes:.0f} MB" for seconds, megabytes in quarters)
            print(f"  {work} ({count}): {figures}")


def expect(side, **counts):
    for kind, count in counts.items():
        if arrived[side, kind] != count:
            sys.exit(f"{side}: {arrived[side, kind]} {kind} arrived, not {count}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ("runs", "framework", "web", "event", "start", "pause", "scale")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--turns", type=int, default=25, help=f"of {TURN} runs each")
    parser.add_argument("--share", type=float, default=1, help="of the work in the scale part")
    parser.add_argument("--earlier", metavar="PYTHON", help="an interpreter that has another runvigil, to compare with")
    for peer in ("logfire", "langfuse"):
        parser.add_argument(f"--{peer}", metavar="PYTHON", help=f"an interpreter that has {peer}, to compare with")
    options = parser.parse_args()
    chosen = options.only or parts
    peers = {peer: python for peer in ("earlier", "logfire", "langfuse") if (python := getattr(options, peer))}

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bench = Bench(server.server_port, Path(folder))
        if "runs" in chosen:
            print("CPU of the whole process, for a run of 5 model calls, 5 tool calls and 20 further events")
            sides = ["bare", "runvigil", "bare+install", "bare+processor", "bare+attributes", *peers]
            bench.cpu(sides, options.turns, EVENTS, peers)
        if "framework" in chosen:
            print("The same run in a framework's spans")
            bench.cpu(["framework", "framework+install", "framework+processor"], options.turns, 0)
        if "web" in chosen:
            print("The same for 11 spans that are no agent's")
            bench.cpu(["web", "web+install", "web+processor"], options.turns, 0)
        if "event" in chosen:
            micros = bench.measure("event", "event")
            print(f"One event, median\n  add_event {micros['bare']:.1f} µs, run.event {micros['ours']:.1f} µs", end="")
            print(f"  {micros['ours'] / micros['bare']:.2f}×")
        if "start" in chosen:
            print("CPU to start, set tracing up, and exit")
            bench.startup(options.turns)
        if "pause" in chosen:
            print("How long the agent waits, by the clock")
            bench.pauses()
        if "scale" in chosen:
            print("CPU and peak memory in each quarter of the work")
            bench.scale(options.share)
        server.shutdown()


if __name__ == "__main__":
    main()
