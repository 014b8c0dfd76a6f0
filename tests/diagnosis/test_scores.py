"""Scores: each way in, and each place where they show."""

import json
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

import runvigil
from runvigil.testing import capture
from support.reports import cli, document, environment, record, screen, serving


@pytest.fixture
def run(home):
    record(home, 'with runvigil.run("bot") as run:\n    ask(run)')
    return document(home, "show")


def scores(home):
    return {each["name"]: (each["value"], each["comment"]) for each in document(home, "show")["scores"]}


def post(port, path, body, content_type="application/json"):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body.encode(), {"Content-Type": content_type})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)


def test_a_score_is_a_span_in_the_runs_trace_and_the_latest_of_a_name_counts(home, backend):
    program = """
    with runvigil.run("bot") as run:
        run.score("valid_json", False)
        run.score("valid_json", True)
    run.score("verdict", "wrong", comment="another order")
    runvigil.score(run.id, "stars", 4.5)
    """
    record(home, program, **backend.env)
    assert scores(home) == {"valid_json": (True, None), "verdict": ("wrong", "another order"), "stars": (4.5, None)}
    (run,) = backend.runs
    (verdict,) = [span for span in backend.spans if span.name == "score verdict"]
    assert (verdict.trace_id, verdict.parent_id) == (run.trace_id, run.span_id)
    assert verdict.attributes == {
        "gen_ai.evaluation.name": "verdict",
        "gen_ai.evaluation.score.label": "wrong",
        "gen_ai.evaluation.explanation": "another order",
    }
    assert len(document(home, "runs", "--score", "stars>=4", "--score", "verdict=wrong")) == 1
    assert document(home, "runs", "--score", "valid_json<1") == []
    assert json.loads(screen(home, "export"))["scores"] == document(home, "show")["scores"]


def test_a_process_that_never_installed_runvigil_scores_by_id_and_by_traceparent(home, run):
    traceparent = f"00-{run['traceId']}-{run['id']}-01"
    program = f"import runvigil; runvigil.score('{run['id']}', 'a', 0); runvigil.score('{traceparent}', 'b', 1)"
    subprocess.run([sys.executable, "-c", program], env=environment(home), check=True)
    assert scores(home) == {"a": (0, None), "b": (1, None)}
    assert len(document(home, "runs")) == 1


def test_a_run_that_the_sampler_dropped_keeps_its_score(home):
    program = 'with runvigil.run("bot") as run:\n    ask(run)\nrunvigil.score(run.traceparent, "thumbs", 0)'
    record(home, program, OTEL_TRACES_SAMPLER="parentbased_always_off")
    assert scores(home) == {"thumbs": (0, None)}


def test_the_command_scores_a_run_and_names_what_is_wrong(home, run):
    assert cli(home, "score", run["id"][:8], "thumbs", "-1", "--comment", "rude").returncode == 0
    assert scores(home) == {"thumbs": (-1, "rude")}
    assert "thumbs" in screen(home, "show")
    for arguments, cause in [(("ffff", "a", "1"), "no run"), ((run["id"], "a<", "1"), "name")]:
        done = cli(home, "score", *arguments)
        assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_the_server_takes_a_score_and_refuses_a_wrong_one(home, run):
    path = f"/traces/{run['id']}/scores"
    good = '{"name": "thumbs", "value": false, "comment": "slow"}'
    with serving(home) as port:
        assert post(port, path, good) == (201, {"id": run["id"], "name": "thumbs", "value": False})
        assert post(port, "/traces/ffff/scores", good)[0] == 404
        assert post(port, path, good, "text/plain")[0] == 415
        assert post(port, path, " " * 70_000)[0] == 413
        for body in ("{", "[]", '{"name": "a"}', '{"name": "a", "value": [1]}', '{"name": "", "value": 1}'):
            assert post(port, path, body)[0] == 400
    assert scores(home) == {"thumbs": (False, "slow")}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 10**400, None, [1], "", "x" * 65])
def test_a_wrong_value_raises_from_the_function_and_only_warns_in_the_agent(value, caplog):
    with capture() as runs, runvigil.run("bot") as run:
        run.score("good", 1)
        run.score("bad", value)
        with pytest.raises(ValueError, match="score"):
            runvigil.score(run.traceparent, "bad", value)
    assert runs.only.scores == {"good": 1}
    assert "a score is lost" in caplog.text


def test_other_libraries_evaluation_results_are_read(home):
    program = """
    def result(name, **more):
        return {"gen_ai.evaluation.name": name} | {f"gen_ai.evaluation.score.{k}": v for k, v in more.items()}

    with runvigil.run("bot") as run:
        ours = trace.get_current_span()
        ours.add_event("gen_ai.evaluation.result", result("on our span", value=1))
        with chat() as call:
            call.add_event("gen_ai.evaluation.result", result("on a call", label="fail"))
        tracer.start_span("judge", attributes=result("beneath", value=0.25, label="low")).end()
    tracer.start_span("judge", attributes=result("linked", value=3), links=[trace.Link(ours.get_span_context())]).end()
    """
    record(home, program, RUNVIGIL_CONTENT="none")
    values = {name: value for name, (value, _) in scores(home).items()}
    assert values == {"on our span": 1, "on a call": "fail", "beneath": 0.25, "linked": 3}


@pytest.mark.heavy
def test_the_watchdog_reports_a_late_low_score_once(home, run):
    def findings(*rule):
        return [
            (each["kind"], each["message"]) for each in json.loads(cli(home, "watch", "--once", "--json", *rule).stdout)
        ]

    assert findings("--score", "thumbs<1") == []
    cli(home, "score", run["id"], "thumbs", "0", "--comment", "rude")
    assert findings("--score", "other=thumbs<=0") == []
    assert findings("--score", "thumbs<1") == [
        ("score", "The run was scored thumbs=0, which is thumbs<1. Comment: rude")
    ]
    assert findings("--score", "thumbs<1") == []
