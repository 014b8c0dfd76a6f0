"""One request that crosses processes is one run."""

import shutil

import pytest

from runvigil._journal.layout import history_files
from support.reports import document, invoke, paused, record, screen
from support.servers import Jaeger

CHILD = """
import sys, runvigil
from opentelemetry import context, propagate, trace
runvigil.install()
context.attach(propagate.extract({"traceparent": sys.argv[1]}))
with trace.get_tracer("app").start_as_current_span("POST /research"), runvigil.run("researcher") as run:
    with run.model_call("gpt-4o") as call:
        call.record(usage={"inputTokens": 200, "outputTokens": 20})
    if sys.argv[2] == "fails":
        run.stop("error", "no sources")
"""
CALLING = f"""
import subprocess
from opentelemetry import propagate

def call_child(how="works"):
    headers = {{}}
    propagate.inject(headers)
    subprocess.run([sys.executable, "-c", {CHILD!r}, headers["traceparent"], how], check=True)
"""
PARENT = """
with runvigil.run("planner", labels={{"tenant": "acme"}}) as run:
    ask(run)
    with run.tool_call("research"), {around}:
        call_child({how!r})
    ask(run)
"""


@pytest.mark.parametrize("around", ["contextlib.nullcontext()", 'tracer.start_as_current_span("POST")'])
@pytest.mark.parametrize(("how", "bucket"), [("works", "ok"), ("fails", "tool")])
def test_it_has_one_total_and_one_bucket(home, around, how, bucket):
    record(home, CALLING + PARENT.format(around=around, how=how))
    (run,) = document(home, "runs")
    assert (run["agent"], run["cost"], run["costComplete"], run["kind"]) == ("planner", 0.0014, True, bucket)
    assert document(home, "costs", "--label", "tenant=acme")["totals"]["cost"] == 0.0014
    shown = document(home, "show", run["traceId"])
    (sub_run,) = shown["subRuns"]
    assert (sub_run["agent"], sub_run["cost"], sub_run["labels"]) == ("researcher", 0.0007, {"tenant": "acme"})
    seqs = [step["seq"] for step in shown["steps"] + sub_run["steps"]]
    assert len(set(seqs)) == 4
    text = screen(home, "show", run["id"])
    assert text.index("Iteration 1") < text.index("in another process") < text.index("Iteration 2")
    if how == "fails":
        assert run["message"] == 'The sub-run "researcher" failed: no sources'
        assert document(home, "failures")["failures"][0]["events"][0]["message"] == "no sources"


def test_the_child_may_be_indexed_first(home, tmp_path):
    record(tmp_path / "both", CALLING + PARENT.format(around='tracer.start_as_current_span("POST")', how="works"))
    (home / "history").mkdir(parents=True)
    for path, agent in zip(reversed(history_files(tmp_path / "both")), ("researcher", "planner"), strict=True):
        shutil.copy(path, home / "history")
        assert [run["agent"] for run in document(home, "runs")] == [agent]
    assert document(home, "costs") == document(tmp_path / "both", "costs")


def test_a_parent_that_is_killed_keeps_its_sub_run(home):
    with paused(home, CALLING + 'with runvigil.run("planner"):\n    call_child()\n    pause()'):
        assert [(run["kind"], run["cost"]) for run in document(home, "runs")] == [(None, 0.0007)]
    assert [(run["termination"], run["cost"]) for run in document(home, "runs")] == [("killed", 0.0007)]


@pytest.mark.heavy
def test_runs_side_by_side_under_a_gateway_stay_apart_and_their_trace_can_be_shown(home):
    record(home, CALLING + 'with tracer.start_as_current_span("gateway"):\n    call_child()\n    call_child()')
    second, first = document(home, "runs")
    result = invoke(home, "show", first["traceId"])
    assert (result.exit_code, first["id"] in result.stdout, second["id"] in result.stderr) == (0, True, True)


@pytest.mark.heavy
def test_out_of_jaeger_it_is_the_same_run_with_the_same_marks_and_scores(home, tmp_path):
    parent = PARENT.format(around='tracer.start_as_current_span("POST")', how="fails")
    more = '    use(run, result="Error: declined")\n    run.finish("My best guess is 7.")\nrun.score("thumbs", False)'
    with Jaeger(tmp_path / "jaeger") as jaeger:
        record(home, CALLING + parent + more, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_url)
        (run,) = document(tmp_path / "nowhere", "runs", "--jaeger", jaeger.url)
        shown = document(tmp_path / "nowhere", "show", "--jaeger", jaeger.url)
    assert (run["cost"], run["kind"], run["warnings"]) == (0.0014, "tool", ["error_result", "guess"])
    assert [(score["name"], score["value"]) for score in run["scores"]] == [("thumbs", False)]
    assert shown == document(home, "show")
