"""When and where the provider that `install()` makes sends its metrics."""

import os
import signal
import subprocess
import sys

import pytest

from support.metered import AGENT, BUCKET, PRELUDE, Backend, collections, execute
from support.receiver import Receiver
from support.servers import eventually


@pytest.fixture
def backend():
    with Backend() as server:
        yield server


def test_the_applications_provider_is_the_only_one_used(backend):
    (points,) = collections("work(); collect()", **backend.env)
    assert (points.total("runs"), backend.requests) == (1, 0)


def test_fork_children_neither_repeat_nor_lose_counts(backend):
    execute(
        """
        runvigil.install()
        work(tokens=1)
        runvigil.flush()
        with runvigil.run("parent") as run:
            spend(run, 10)
            children = [multiprocessing.get_context("fork").Process(target=work, args=("child", 100)) for _ in "abc"]
            for child in children:
                child.start()
            for child in children:
                child.join()
        """,
        **backend.env,
    )
    assert backend.points.by("cost.usd", AGENT) == {"bot": 1, "parent": 10, "child": 300}
    assert backend.points.by("runs", AGENT) == {"bot": 1, "parent": 1, "child": 3}
    assert backend.points.by("run.duration", AGENT) == {"bot": 1, "parent": 1, "child": 3}
    assert backend.points.by("process.last_seen", "runvigil.process.state").keys() == {"exited"}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_workers_of_a_pool_report_before_it_terminates_them(backend, method, tmp_path):
    (tmp_path / "jobs.py").write_text(PRELUDE)
    program = f"""
        import jobs
        runvigil.install()
        with multiprocessing.get_context("{method}").Pool(2, runvigil.install) as pool:
            pool.map(jobs.work, ["bot"] * 20)
    """
    execute(program, **backend.env)
    assert (backend.points.total("runs"), backend.points.total("cost.usd")) == (20, 20)


def test_a_run_that_sigterm_ends_is_counted_as_an_error_with_its_cost(backend):
    program = """
        runvigil.install()
        with runvigil.run("bot") as run:
            spend(run, 3)
            signal.raise_signal(signal.SIGTERM)
    """
    execute(program, status=-signal.SIGTERM, **backend.env)
    points = backend.points
    assert (points.by("runs", BUCKET), points.total("cost.usd"), points.total("run.open")) == ({"error": 1}, 3, 0)


@pytest.mark.heavy
def test_a_killed_run_is_counted_once_by_the_process_that_recovers_it(backend):
    program = """
        runvigil.install()
        with runvigil.run("doomed"), runvigil.run("inner"):
            signal.raise_signal(signal.SIGKILL)
    """
    execute(program, status=-signal.SIGKILL, **backend.env)
    for _ in range(2):
        execute("runvigil.install(); work()", **backend.env)
    assert backend.points.by("runs", AGENT, BUCKET) == {"doomed error": 1, "bot ok": 2}


def test_flush_sends_the_metrics_before_it_returns(backend):
    execute("runvigil.install(); work(); runvigil.flush(); os._exit(0)", **backend.env)
    assert (backend.points.total("runs"), backend.points.total("backlog")) == (1, 0)


def test_a_flush_whose_spans_leave_quickly_sends_the_metrics_once(backend):
    long_head_start = "from runvigil._metrics import observer; observer._HEAD_START_SHARE = 100\n"
    execute(long_head_start, "runvigil.install(); work(); runvigil.flush(); os._exit(0)", **backend.env)
    assert (backend.requests, backend.points.total("runs"), backend.points.total("backlog")) == (1, 1, 0)


@pytest.mark.slow
def test_the_backlog_shows_while_spans_are_refused(backend):
    backend.statuses["/v1/traces"] = 401
    command = [sys.executable, "-c", f"{PRELUDE}runvigil.install(); work(); sys.stdin.read()"]
    env = os.environ | backend.env | {"OTEL_METRIC_EXPORT_INTERVAL": "50"}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE):
        assert eventually(lambda: backend.points.total("runs") and backend.points.total("backlog")) > 500
        backend.statuses.clear()
        eventually(lambda: backend.points.total("backlog") == 0)


@pytest.mark.slow
def test_a_span_that_the_backend_always_refuses_is_counted_as_dropped():
    with Receiver() as receiver:
        receiver.refuse = lambda spans, headers: 400 if any("poison" in span.name for span in spans) else None
        program = """
            for name in ["poison", *"abcdef"]:
                work(name)
            for _ in range(3):
                runvigil.flush()
            collect()
        """
        (points,) = collections(program, **receiver.env)
    assert points.by("dropped", "runvigil.drop.reason") == {"set_aside": 1}


FIVE_FLUSHES = "runvigil.install()\nfor _ in range(5):\n    work()\n    assert runvigil.flush()"


@pytest.mark.heavy
@pytest.mark.parametrize(("status", "requests", "lines"), [(404, {1}, 0), (401, range(5, 20), 1)])
def test_a_backend_that_refuses_metrics_causes_no_stream_of_errors(backend, status, requests, lines):
    backend.statuses["/v1/metrics"] = status
    assert len(execute(FIVE_FLUSHES, **backend.env).stderr.splitlines()) == lines
    assert backend.requests in requests


@pytest.mark.slow
def test_a_grpc_backend_for_traces_alone_causes_no_errors():
    with Receiver("grpc") as receiver:
        assert execute(FIVE_FLUSHES, **receiver.env).stderr == ""
    assert len(receiver.runs) == 5


@pytest.mark.parametrize("off", ["RUNVIGIL_METRICS=off", "OTEL_METRICS_EXPORTER=none", "OTEL_EXPORTER_OTLP_ENDPOINT="])
@pytest.mark.slow
def test_metrics_can_be_turned_off_while_spans_go_on(backend, off):
    traces = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{backend.env['OTEL_EXPORTER_OTLP_ENDPOINT']}/v1/traces"}
    program = """
        runvigil.install()
        work()
        record_restart("job")
        assert runvigil.flush()
        assert "opentelemetry.sdk.metrics" not in sys.modules
    """
    execute(program, **backend.env | traces | dict([off.split("=")]))
    assert backend.requests == 0


@pytest.mark.parametrize("setting", ["OTEL_METRIC_EXPORT_INTERVAL=30s", "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL=udp"])
@pytest.mark.slow
def test_a_wrong_setting_is_named_at_install(backend, setting):
    name, value = setting.split("=")
    assert (
        f"SettingsError: {name} must be"
        in execute("runvigil.install()", status=1, **backend.env, **{name: value}).stderr
    )
