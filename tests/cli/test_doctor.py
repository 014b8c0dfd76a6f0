import json
import os
import time

import pytest
from click.testing import CliRunner

from runvigil._journal.agents import AgentRecord, agent_files, write_agent
from runvigil.cli import main
from support.agents import agent, command, finish, start
from support.receiver import Answer


def test_it_shows_the_settings_in_force_and_tries_the_endpoint_without_showing_the_key(backend):
    env = backend.env | {"TOKEN_BUDGET": "600", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=hunter2"}
    report = json.loads(said := command("doctor", "--json", env=env))
    assert (report["settings"]["token_budget"], report["export"]["reachable"], report["problems"]) == (600, True, [])
    assert (backend.headers[0]["x-key"], backend.spans, "hunter2" in said) == ("hunter2", [], False)

    backend.refuse = lambda spans, headers: 401
    assert "401" in command("doctor", env=env, status=1)


def test_it_names_who_exports_in_each_running_process(backend):
    process = start("own_provider(); runvigil.install()\nwith runvigil.run('bot'): say(); input()", env=backend.env)
    process.stdout.readline()
    assert f"pid {process.pid}, running: the application exports to {backend.url}" in command("doctor")
    print(file=process.stdin, flush=True)
    finish(process)


def test_a_wrong_setting_and_an_unusable_home_are_named(tmp_path):
    assert 'TOKEN_BUDGET must be a whole number, got "10k"' in command("doctor", env={"TOKEN_BUDGET": "10k"}, status=2)
    (tmp_path / "file").touch()
    assert "the store cannot be used" in command("doctor", env={"RUNVIGIL_HOME": str(tmp_path / "file")}, status=1)


@pytest.mark.heavy
def test_it_names_the_mistake_in_an_agents_endpoint_with_no_endpoint_of_its_own(backend):
    backend.refuse = lambda spans, headers: Answer(200, b"<html>Traces</html>")
    agent("runvigil.install(metrics=False); plain_spans(2)", env=backend.env | {"OTEL_SERVICE_NAME": "shop"})
    report = json.loads(command("doctor", "--json", status=1))
    (destination,) = report["store"]["destinations"]
    assert destination["endpoint"] == f"{backend.url}/v1/traces"
    assert (destination["service"], destination["waiting"], destination["reachable"]) == ("shop", 2, False)
    assert "web UI" in report["problems"][-1]
    assert "web UI" in command("doctor", env=backend.env, status=1)


def test_a_partial_success_stops_being_a_problem_after_a_day(home):
    home.mkdir()
    marker = home / "last-rejection"
    marker.touch()
    command("doctor", status=1)
    yesterday = marker.stat().st_mtime - 86401
    os.utime(marker, (yesterday, yesterday))
    command("doctor")


def doctor(status=0, **variables):
    result = CliRunner().invoke(main, ["doctor", "--json"], env=variables)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_a_misspelt_variable_of_ours_is_a_problem_with_the_likely_spelling():
    (problem,) = doctor(status=1, RUNVIGIL_CONTNET="hunter2")["problems"]
    assert problem.startswith("RUNVIGIL_CONTNET is set")
    assert problem.endswith("RUNVIGIL_CONTENT")
    assert "hunter2" not in problem


def test_a_standard_variable_that_is_misspelt_or_not_heeded_is_a_warning():
    misspelt, unheeded = doctor(
        OTEL_EXPORTER_OTLP_ENDPONT="x", OTEL_CONFIG_FILE="x", OTEL_SEMCONV_STABILITY_OPT_IN="x"
    )["warnings"]
    assert misspelt.endswith("it may mean OTEL_EXPORTER_OTLP_ENDPOINT")
    assert unheeded.startswith("OTEL_CONFIG_FILE is set")


def test_it_sees_the_settings_that_an_agent_ran_with_and_no_credential_is_kept(backend, home):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": backend.url.replace("//", "//me:hunter2@") + "/v1/traces",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=hunter2",
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "x-key=hunter2",
        "OTEL_SERVICE_NAME": "shop",
        "RUNVIGIL_ALRET": "tgram://hunter2",
        "RUNVIGIL_COST_BUDGET": "2.5",
    }
    program = """
        sys.argv = ["/srv/nightly.py", "--key=hunter2"]
        runvigil.install(max_age="365d", metrics=False)
        runvigil.install(content="none")
        with runvigil.run("bot"):
            pass
    """
    agent(program, env=env)
    report = doctor(status=1)
    (seen,) = report["agents"]
    assert (seen["service"], seen["program"]) == ("shop", "nightly.py")
    assert seen["settings"] == {"content": "none", "cost_budget": "2.5", "max_age": "365 days", "metrics": False}
    assert seen["export"] == f"runvigil exports to {backend.url}/v1/traces"
    assert report["store"]["retention"] == "365d, within 1GiB"
    assert "nightly.py (shop) last ran, RUNVIGIL_ALRET is set" in report["problems"][0]
    assert "OTEL_EXPORTER_OTLP_LOGS_HEADERS" in report["warnings"][0]
    shown = CliRunner().invoke(main, ["doctor"]).output
    assert "content none" in shown
    assert "hunter2" not in shown + json.dumps(report)
    assert [path for path in home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []

    del env["RUNVIGIL_ALRET"]
    agent(program, env=env)
    assert len(doctor()["agents"]) == 1


def test_an_agent_that_has_not_run_for_a_day_is_shown_and_not_checked(home):
    home.mkdir()
    write_agent(home, AgentRecord("shop", "app.py", unknown_variables=["RUNVIGIL_X is set"]))
    (path,) = agent_files(home)
    path.with_name("damaged.json").write_text("{")
    doctor(status=1)
    os.utime(path, (time.time() - 86401,) * 2)
    assert [each["service"] for each in doctor()["agents"]] == ["shop"]


def test_it_names_grpc_against_http_where_the_application_exported_and_has_ended(backend):
    program = """
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=0.1)))
        runvigil.install(tracer_provider=provider)
        with runvigil.run("bot"):
            pass
    """
    agent(program, env={"OTEL_EXPORTER_OTLP_ENDPOINT": backend.url})
    (problem,) = doctor(status=1)["problems"]
    assert "this port speaks HTTP" in problem
    backend.stop()
    assert "nothing listens" in doctor()["warnings"][0]
