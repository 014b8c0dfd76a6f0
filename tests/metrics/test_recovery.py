"""A killed process's dollars reach the metrics once, whoever recovers it. A token costs a dollar."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.agents import command
from support.metered import AGENT, APPLICATIONS_PROVIDER, BUCKET, MODEL, Backend, collections, execute

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
# $1 is reported, $2 is held back for a better report, and $4 comes after the last report.
DIES_AFTER_A_REPORT = """
    runvigil.install()
    work("doomed", 1)
    with runvigil.run("doomed", labels={"tenant": "acme"}) as run:
        spend(run, 2)
        runvigil.flush()
        with runvigil.run("inner") as inner:
            spend(inner, 4)
            signal.raise_signal(signal.SIGKILL)
"""
DIES_UNHEARD = DIES_AFTER_A_REPORT.replace("runvigil.flush()", "pass")


@pytest.fixture
def backend():
    with Backend() as server:
        yield server


def assert_counted_once(backend):
    points = backend.points
    assert points.by("cost.usd", AGENT, MODEL) == {"doomed m": 7}
    assert points.by("tokens", "runvigil.token.type") == {"input": 7}
    assert points.by("runs", AGENT, BUCKET) == {"doomed ok": 1, "doomed error": 1}
    assert points.by("killed_runs", AGENT) == {"doomed": 1}


def watch(env):
    Path("runvigil.toml").touch()
    command("watch", "--once", env=env, status=1)


RECOVERERS = {
    "the next agent": lambda env: execute("runvigil.install()", **env),
    "flush": lambda env: command("flush", env=env),
    "flush with no variables": lambda env: command("flush"),
    "watch": watch,
    "watch with no variables": lambda env: watch({}),
    "supervise": lambda env: command("supervise", "--", "true", env=env),
    "a report, and then flush": lambda env: (command("runs"), command("flush", env=env)),
}


@pytest.mark.parametrize("recoverer", RECOVERERS)
def test_whoever_recovers_a_killed_process_reports_the_rest_under_its_service(backend, recoverer):
    execute(DIES_AFTER_A_REPORT, status=KILLED, **backend.env, OTEL_SERVICE_NAME="shop")
    assert backend.points.total("cost.usd") == 1
    RECOVERERS[recoverer](backend.env)
    assert_counted_once(backend)
    assert backend.services_that_spent == {"shop"}

    requests = backend.requests
    assert command("flush", env=backend.env) == "Nothing is waiting.\n"
    assert backend.requests == requests


def test_a_process_that_never_reported_is_counted_whole_with_its_labels(backend):
    variables = {"RUNVIGIL_METRIC_LABELS": "tenant", "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=prod"}
    execute(DIES_UNHEARD, status=KILLED, **backend.env, **variables)
    assert "Sent the last metrics of 1 " in command("flush", env=backend.env)
    assert_counted_once(backend)
    spent = backend.points.by("cost.usd", "runvigil.label.tenant", "deployment.environment.name")
    assert spent == {"- prod": 1, "acme prod": 6}
    assert backend.points.total("run.last_success") > 1.7e9


def test_what_an_open_run_had_reported_is_not_reported_again(backend):
    program = """
        runvigil.install()
        with runvigil.run("doomed") as run:
            for _ in range(300):  # more than are held back
                spend(run, 1)
            runvigil.flush()
            with run.model_call("m"):
                signal.raise_signal(signal.SIGKILL)
    """
    execute(program, status=KILLED, **backend.env)
    assert 0 < backend.points.total("cost.usd") < 300
    command("flush", env=backend.env)
    assert (backend.points.total("cost.usd"), backend.points.total("unpriced_calls")) == (300, 1)


def test_four_processes_that_recover_at_once_send_one_report(backend):
    execute(DIES_UNHEARD, status=KILLED, **backend.env)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: execute("runvigil.install()", **backend.env), range(4)))
    command("flush", env=backend.env)
    assert_counted_once(backend)
    assert backend.requests == 1


@pytest.mark.parametrize("arrived", [True, False])
def test_a_report_that_the_process_saw_fail_counts_once_whether_it_arrived_or_not(backend, arrived):
    backend.statuses["/v1/metrics"] = 400
    execute(DIES_AFTER_A_REPORT, status=KILLED, **backend.env)
    assert "Not sent: the last metrics" in command("flush", env=backend.env, status=1)
    if not arrived:
        backend.reports.clear()
    backend.statuses.clear()
    command("flush", env=backend.env)
    assert_counted_once(backend)


@pytest.mark.parametrize("first", ["outer.end(); runvigil.flush(); inner.end()", "outer.end(); inner.end()"])
@pytest.mark.parametrize("then", ["", "runvigil.flush()"])
def test_a_call_with_two_reports_counts_once_at_its_last_price(backend, first, then):
    program = f"""
        runvigil.install()
        outer, inner = report("framework", 10), report("sdk", 10, "m-1", cached=4)
        {first}
        {then}
        with runvigil.run("doomed") as run:
            spend(run, 5)
            signal.raise_signal(signal.SIGKILL)
    """
    execute(program, status=KILLED, **backend.env)
    command("flush", env=backend.env)
    assert backend.points.total("cost.usd") == 8 + 5


def test_a_process_that_exits_while_the_backend_is_away_is_reported_later(backend):
    backend.statuses = {"/v1/metrics": 401, "/v1/traces": 401}
    program = """
        runvigil.install()
        with runvigil.run("bot") as run:
            spend(run, 3)
            signal.raise_signal(signal.SIGTERM)
    """
    execute(program, status=-signal.SIGTERM, **backend.env)
    backend.reports.clear()
    backend.statuses.clear()
    command("flush", env=backend.env)
    points = backend.points
    assert (points.by("runs", BUCKET), points.total("cost.usd"), points.total("killed_runs")) == ({"error": 1}, 3, None)


def test_on_the_applications_provider_the_next_process_of_the_service_counts_the_rest():
    program = DIES_AFTER_A_REPORT.replace("runvigil.flush()", "collect()")
    execute(APPLICATIONS_PROVIDER, "set_meter_provider(provider)\n", program, status=KILLED, OTEL_SERVICE_NAME="shop")
    command("runs")
    spent = [collections("collect()", OTEL_SERVICE_NAME=name)[0].total("cost.usd") for name in ("bank", "shop", "shop")]
    assert spent == [None, 6, None]


def test_metrics_that_were_meant_for_another_backend_or_key_stay_where_they_are(backend):
    execute(DIES_UNHEARD, status=KILLED, **backend.env, OTEL_EXPORTER_OTLP_HEADERS="key=one")
    with Backend() as other:
        command("flush", env=other.env | {"OTEL_EXPORTER_OTLP_HEADERS": "key=one"}, status=1)
    command("flush", env=backend.env | {"OTEL_EXPORTER_OTLP_HEADERS": "key=two"}, status=1)
    command("flush", status=1)
    assert (backend.requests, other.requests) == (0, 0)
    command("flush", env=backend.env | {"OTEL_EXPORTER_OTLP_HEADERS": "key=one"})
    assert_counted_once(backend)


@pytest.mark.parametrize("variables", [{"RUNVIGIL_METRICS": "off"}, {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}])
def test_a_process_with_no_metrics_leaves_none(backend, home, variables):
    execute(DIES_UNHEARD, status=KILLED, **backend.env | variables)
    command("flush", env=backend.env)
    assert backend.requests == 0
    assert not (home / "metrics").exists()


def test_version_1_of_the_stored_marks_is_read(backend, home):
    """Two processes were killed after a report that failed. One has been taken over, and the other has not."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "metrics-v1", home)
    for path in home.rglob("*.json"):
        path.write_text(path.read_text().replace("127.0.0.1:35567", f"127.0.0.1:{backend.server_port}"))
    assert "Sent the last metrics of 2 " in command("flush", env=backend.env)
    assert backend.points.by("cost.usd", "runvigil.label.tenant") == {"-": 2, "acme": 12}
    assert backend.points.by("runs", BUCKET) == {"ok": 2, "error": 2}
    assert backend.services_that_spent == {"fixture"}


def test_a_backend_for_traces_alone_is_asked_once(backend):
    backend.statuses["/v1/metrics"] = 404
    execute(DIES_UNHEARD, status=KILLED, **backend.env)
    for _ in range(2):
        assert command("flush", env=backend.env).endswith("Nothing is waiting.\n")
    assert backend.requests == 1


@pytest.mark.parametrize("seconds", [0.3, 0.41, 0.52, 0.63, 0.74, 0.85])
def test_threads_that_are_killed_amid_frequent_reports_match_the_bill(backend, seconds):
    program = f"""
        import threading
        runvigil.install()
        work()
        runvigil.flush()

        def keep_working():
            for _ in range(2000):
                with runvigil.run("bot") as run:
                    spend(run, 1)
                    spend(run, 2)

        for _ in range(4):
            threading.Thread(target=keep_working).start()
        time.sleep({seconds})
        signal.raise_signal(signal.SIGKILL)
    """
    execute(program, status=KILLED, **backend.env, OTEL_METRIC_EXPORT_INTERVAL="10")
    command("flush", env=backend.env)
    bill = json.loads(command("costs", "--json", "--limit=0"))
    assert (backend.points.total("cost.usd"), backend.points.total("runs")) == (
        bill["totals"]["cost"],
        bill["runCount"],
    )
