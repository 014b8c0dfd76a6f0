"""Each way to install, as real processes."""

import json
import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from support.agents import DIES_MID_RUN, PRELUDE, agent, assert_once, command
from support.receiver import Receiver

ONE_RUN = "with runvigil.run('bot') as run: ask(run)"
SETUPS = {
    "no provider": "runvigil.install(); runvigil.install()",
    "its own exporter": "own_provider(); runvigil.install()",
    "a wrapped exporter": "own_provider(runvigil.RunExporter); runvigil.install()",
    "a wrapped exporter, unbatched": "own_provider(runvigil.RunExporter, SimpleSpanProcessor); runvigil.install()",
    "a provider that is not the global one": """
        provider = TracerProvider()
        runvigil.install(tracer_provider=provider)
        provider.add_span_processor(BatchSpanProcessor(runvigil.RunExporter()))
    """,
}


@pytest.mark.parametrize("setup", SETUPS)
def test_each_setup_exports_once_and_a_later_process_brings_the_killed_run(backend, setup):
    agent(SETUPS[setup], ONE_RUN, "runvigil.flush()", DIES_MID_RUN, env=backend.env, status=-9)
    assert backend.runs[0].attributes["runvigil.cost.total_usd"] == 0.00035
    _, err = agent(SETUPS[setup], env=backend.env)
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["success", "killed"]
    # Where the application exports, the ended call of the killed run died in the application's own queue.
    assert_once(backend.spans, 4 if setup == "its own exporter" else 5)
    assert err == ""


@pytest.mark.heavy
@pytest.mark.parametrize("exporter", ["otlp", "runvigil"])
def test_with_no_code_change(backend, tmp_path, exporter):
    env = os.environ | backend.env | {"OTEL_TRACES_EXPORTER": exporter}
    env |= {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    (app := tmp_path / "app.py").write_text(
        PRELUDE.replace("import runvigil\n", "")
        + """
with trace.get_tracer("theirs").start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
    counts = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    plain_spans(1, **{"gen_ai.request.model": "gpt-4o"}, **counts)
    if sys.argv[1:]:
        die()
"""
    )
    for arguments, status in ((["die"], -9), ([], 0)):
        instrument = [Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable, app, *arguments]
        assert subprocess.run(instrument, env=env).returncode == status
    found = {
        (run.attributes["runvigil.termination"], run.attributes["runvigil.cost.total_usd"]) for run in backend.runs
    }
    assert found == {("killed", 0.00035), ("success", 0.00035)}
    assert_once(backend.spans, 3 if exporter == "otlp" else 4)


def test_the_providers_force_flush_covers_us_so_a_frozen_handler_loses_nothing(backend):
    frozen = "assert trace.get_tracer_provider().force_flush(); die()"
    agent(SETUPS["a wrapped exporter"], ONE_RUN, "plain_spans(3000)", frozen, env=backend.env, status=-9)
    assert_once(backend.spans, 3002)


def test_a_run_exporter_alone_journals_what_the_queue_hands_it(backend):
    backend.refuse = lambda spans, headers: 500
    agent("own_provider(runvigil.RunExporter); plain_spans(5); assert not runvigil.flush()", env=backend.env)
    backend.refuse = lambda spans, headers: None
    command("flush", env=backend.env)
    assert_once(backend.spans, 5)


def test_any_span_exporter_can_be_wrapped(backend):
    setup = """
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter
        console = ConsoleSpanExporter(formatter=lambda span: span.to_json(None) + "\\n")
        console.shutdown = lambda: say("shut down")
        own_provider(lambda _: runvigil.RunExporter(console)); runvigil.install()
    """
    out, _ = agent(setup, ONE_RUN)
    assert json.loads(out.splitlines()[1])["events"][0]["name"] == "model_call"
    assert out.splitlines()[2:] == ["shut down"]


def test_with_no_endpoint_nothing_leaves_and_nothing_waits(home):
    program = """
        sys.addaudithook(lambda event, given: event == "socket.connect" and os._exit(3))
        runvigil.install()
    """
    agent(program, ONE_RUN, "plain_spans(3); assert runvigil.flush()", DIES_MID_RUN, status=-9)
    assert command("flush") == "Nothing is waiting.\n"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_standard_variables_set_protocol_headers_and_service(protocol):
    with Receiver(protocol) as backend:
        env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=abc", "OTEL_SERVICE_NAME": "shop"}
        _, err = agent(
            "runvigil.install()", ONE_RUN, env=backend.env | env | {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
        )
    assert (backend.headers[0]["x-key"], backend.runs[0].resource["service.name"], err) == ("abc", "shop", "")


def test_tls_with_the_users_own_authority(monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # `requests` puts these before the exporter's setting
        monkeypatch.delenv(name, raising=False)
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    with Receiver(tls=tls) as backend:
        agent("runvigil.install()", ONE_RUN, env=backend.env | {"OTEL_EXPORTER_OTLP_CERTIFICATE": "cert"})
    assert len(backend.runs) == 1


def test_a_disabled_sdk_records_nothing(backend, home):
    agent("runvigil.install()", ONE_RUN, "assert runvigil.flush()", env=backend.env | {"OTEL_SDK_DISABLED": "true"})
    assert (backend.headers, home.exists()) == ([], False)


def test_wrong_settings_fail_at_install_and_name_themselves():
    program = """
        def refused(**options):
            try:
                runvigil.install(**options)
            except runvigil.SettingsError as error:
                say(error)

        for name, value in [("TOKEN_BUDGET", "10k"), ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4318")]:
            os.environ[name] = value
            refused()
            del os.environ[name]
        refused(tracer_provider=trace.NoOpTracerProvider())
        refused(budget=1)
        runvigil.install(token_budget=10**6)
        refused(home="elsewhere")
        refused(tracer_provider=TracerProvider())
        runvigil.install(token_budget=1, enforce_budget=True)
        with runvigil.run("bot") as run:
            ask(run)
            ask(run)
    """
    out, err = agent(program, status=1)
    starts = ["TOKEN_BUDGET must", "OTEL_EXPORTER_OTLP_ENDPOINT must", "the tracer provider is", "budget is not"]
    for line, expected in zip(out.splitlines(), [*starts, "home cannot", "tracer_provider cannot"], strict=True):
        assert line.startswith(expected)
    assert "BudgetExceeded" in err


def test_an_agents_process_imports_only_what_recording_needs(backend):
    out, _ = agent("runvigil.install()", ONE_RUN, "say(*sys.modules)", env=backend.env)
    unwanted = {"click", "rich", "apprise", "redis", "starlette", "grpc", "runvigil._reports", "runvigil._alerts"}
    unwanted.add("runvigil._index")
    assert not unwanted & set(out.split())


def test_protobuf_is_loaded_after_the_start_and_before_a_fork(backend):
    program = """
        from runvigil import _runtime
        _runtime._FIRST_MAINTENANCE = 600  # which would load it too
        runvigil.install()
        say("google.protobuf" in sys.modules)
        if os.fork() == 0:
            say("google.protobuf" in sys.modules)
            os._exit(0)
        os.wait()
    """
    assert agent(program, env=backend.env)[0].split() == ["False", "True"]


def test_spans_wait_on_disk_while_protobuf_cannot_be_loaded(backend):
    program = """
        sys.modules["google.rpc.status_pb2"] = None
        runvigil.install(metrics=False)
        plain_spans(1)
        say(runvigil.flush())
        del sys.modules["google.rpc.status_pb2"]
        say(runvigil.flush())
    """
    out, err = agent(program, env=backend.env)
    assert out.split() == ["False", "True"]
    assert "the exporter cannot be loaded" in err
    assert len(backend.spans) == 1
