"""What becomes of spans that other languages sent, on either store."""

import json
import random
import re
from datetime import datetime, timedelta

import pytest

from support.fleet import CALL_USD, Trace, request_of, verdict
from support.reports import cli


def test_foreign_spans_become_one_priced_run_with_its_service_and_host(store):
    trace = Trace()
    root = trace.agent(attributes={"gen_ai.conversation.id": "s-1"})
    step = trace.span("step", root)
    said = store.ingest(trace.chat(step), trace.tool(step), step, trace.chat(root, start=3, end=4), root)
    assert said == "Recorded 1 run: 1 ok. See `runvigil runs`.\n"
    (run,) = store.runs()
    assert verdict(run) == ("support", "ok", 2 * CALL_USD, True)
    assert (run["service"], run["host"], run["sessionId"], run["traceId"]) == ("shop", "pod-1", "s-1", trace.id)
    assert "search" in store.screen("show", run["id"])


@pytest.mark.heavy
def test_any_order_and_any_repeats_give_the_same_reports(store):
    trace = Trace()
    root = trace.agent()
    tool = trace.tool(root, "ask", start=5, end=20)
    inner = trace.agent("writer", tool, start=6, end=19, resource={"service.name": "writer"}, error="no ink")
    inner_call = trace.chat(inner, start=7, end=8, resource={"service.name": "writer"})
    spans = [root, trace.chat(root), tool, inner, inner_call, trace.chat(root, start=21, end=22)]
    store.ingest(*spans)
    (whole,) = store.runs()
    assert verdict(whole) == ("support", "tool", 0.00105, True)

    dice = random.Random(16)
    for number in range(1, 6):
        copy = json.loads(json.dumps(spans).replace(trace.id, f"{number:x}" * 32))
        for span in dice.sample(copy + copy[:3], 9):
            store.ingest(span)
    for run in store.runs():
        assert run | {"traceId": trace.id} == json.loads(json.dumps(whole).replace(trace.id, run["traceId"])) | {
            "traceId": trace.id
        }
    assert store.document("costs")["totals"]["cost"] == 0.0063


def test_calls_whose_root_never_comes_are_a_killed_run_until_it_does(store):
    trace = Trace()
    root = trace.agent()
    step = trace.span("step", root)
    store.ingest(trace.chat(step), step, trace.chat(root, start=3, end=4))
    (run,) = store.runs()
    assert (*verdict(run), run["termination"], run["host"]) == ("shop", "error", 2 * CALL_USD, False, "killed", "pod-1")
    assert "never arrived" in store.screen("costs")
    store.ingest(root)
    assert [verdict(run) for run in store.runs()] == [("support", "ok", 2 * CALL_USD, True)]


def test_a_call_whose_own_parent_is_missing_stays_in_the_run_around_it(store):
    trace = Trace()
    root = trace.agent()
    store.ingest(root, trace.chat(trace.span("never exported", root)))
    assert [verdict(run) for run in store.runs()] == [("support", "ok", CALL_USD, True)]


def test_a_run_whose_caller_exports_elsewhere_is_not_taken_for_killed(store):
    trace = Trace()
    request = trace.span("POST /ask", trace.span("the caller"), kind=2, start=0)
    agent = Trace()
    root = agent.agent(parent=agent.span("the caller"))
    store.ingest(request, trace.chat(request), root, agent.chat(root))
    assert sorted(map(verdict, store.runs())) == [
        ("POST /ask", "ok", CALL_USD, True),
        ("support", "ok", CALL_USD, True),
    ]


def test_a_service_that_died_beneath_a_request_leaves_that_request_incomplete(store):
    trace = Trace()
    root = trace.agent()
    elsewhere = {"service.name": "writer"}
    store.ingest(root, trace.chat(root), trace.chat(trace.span("its root"), resource=elsewhere))
    assert [verdict(run) for run in store.runs()] == [("support", "tool", 2 * CALL_USD, False)]


def test_a_run_that_states_more_than_its_calls_show_is_incomplete(store):
    trace = Trace()
    root = trace.agent(attributes={"gen_ai.usage.input_tokens": 200, "gen_ai.usage.output_tokens": 20})
    store.ingest(root, trace.chat(root))
    assert [verdict(run) for run in store.runs()] == [("support", "ok", CALL_USD, False)]
    store.ingest(trace.chat(root, start=3, end=4))
    assert [verdict(run) for run in store.runs()] == [("support", "ok", 2 * CALL_USD, True)]


def test_a_gateway_s_own_report_of_a_call_is_not_billed_again(store):
    trace = Trace()
    root = trace.agent()
    call = trace.chat(root, start=1, end=9)
    gateway = {"service.name": "gateway"}
    request = trace.span("POST /chat", call, kind=2, start=2, end=8, resource=gateway)
    store.ingest(root, call, request, trace.chat(request, start=3, end=7, resource=gateway))
    assert [verdict(run) for run in store.runs()] == [("support", "ok", CALL_USD, True)]


def test_parent_links_in_a_circle_lose_no_call(store):
    trace = Trace()
    root = trace.agent()
    step = trace.span("step", root)
    root["parentSpanId"] = step["spanId"]
    store.ingest(root, step, trace.chat(step))
    assert [verdict(run) for run in store.runs()] == [("support", "ok", CALL_USD, True)]


def test_labels_come_from_attributes_above_and_from_the_resource(store):
    trace = Trace()
    trace.resource |= {"tenant": "default", "runvigil.label.env": "prod"}
    request = trace.span("POST /ask", None, {"tenant": "acme"}, start=0, end=61)
    root = trace.agent(parent=request, attributes={"runvigil.label.prompt": "v2"})
    store.ingest(request, root, trace.chat(root), RUNVIGIL_LABEL_FROM="tenant")
    (run,) = store.runs("--label", "tenant=acme")
    assert run["labels"] == {"env": "prod", "prompt": "v2", "tenant": "acme"}
    assert store.document("costs", "--by", "label:tenant")["groups"][0]["keys"] == ["acme"]


def test_an_evaluator_s_score_finds_its_run_whichever_comes_first(store):
    trace = Trace()
    root = trace.agent()
    store.ingest(trace.span("judge", root, {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.value": 0.0}))
    store.ingest(root, trace.chat(root))
    (run,) = store.runs("--score", "tone<1")
    assert cli(store.home, "score", run["id"], "thumbs", "1", **store.variables).returncode == 0
    assert [score["name"] for score in store.runs()[0]["scores"]] == ["thumbs", "tone"]


@pytest.mark.parametrize("content", ["preview", "none"])
def test_whole_prompts_are_not_stored_and_a_loop_is_found_all_the_same(store, content):
    trace = Trace()
    key = "sk-" + "a1B2" * 12
    text = f"opening {key} " + "filler " * 100 + "closing"
    root = trace.agent(attributes={"gen_ai.input.messages": text, "gen_ai.output.messages": text, "other": text})
    calls = [trace.chat(root, {"gen_ai.input.messages": text, "gen_ai.output.messages": text})]
    calls += [trace.tool(root, arguments=text, result=text, start=n, end=n + 1) for n in range(3, 8)]
    ours = trace.agent("ours", root, {"runvigil.failure.bucket": "ok", "runvigil.input": text}, scope="runvigil")
    fields = [{"key": "seq", "value": {"intValue": 1}}, {"key": "note", "value": {"stringValue": text}}]
    ours["events"] = [{"name": "thought", "attributes": fields}]
    store.ingest(root, ours, *calls, RUNVIGIL_CONTENT=content)
    assert "loop" in [each["kind"] for each in store.document("show")["suspicious"]]
    held = store.all_that_it_holds()
    assert (b"opening" in held, b"closing" in held, key.encode() in held) == (content == "preview", False, False)


def test_forget_erases_what_was_received_and_a_late_span_does_not_bring_it_back(store):
    theirs = Trace()
    attributes = {"gen_ai.conversation.id": "session-of-x", "runvigil.label.user": "user-x"}
    root = theirs.agent(attributes=attributes | {"gen_ai.input.messages": "question-of-x"})
    others = Trace()
    other_root = others.agent(attributes={"gen_ai.conversation.id": "another-session"})
    failed = theirs.tool(root, arguments="argument-of-x", error="error-of-x")
    store.ingest(root, theirs.chat(root), failed, other_root, others.chat(other_root))
    assert re.search(rb"-of-x|user-x", store.all_that_it_holds())

    assert "of 1 run" in store.screen("forget", "--label", "user=user-x")
    store.ingest(theirs.chat(root, start=5, end=6))
    assert re.findall(rb"\w+-of-x|user-x", store.all_that_it_holds()) == []
    assert store.document("costs")["totals"]["cost"] == 0.00105
    assert len(store.runs("--session", "another-session")) == 1


def test_the_bill_outlives_the_spans_and_a_replay_is_not_billed_again(store):
    trace = Trace()
    root = trace.agent(attributes={"gen_ai.input.messages": "the-question", "runvigil.label.tenant": "acme"})
    spans = [root, trace.chat(root)]
    store.ingest(*spans)
    store.sql(f"UPDATE traces SET arrived = arrived - {20 * 86400 * 10**9}")
    store.ingest(RUNVIGIL_MAX_AGE="30d")
    store.ingest()
    assert len(store.runs()) == 1, "another process has asked for 30 days"

    assert "keeps 7d" in store.screen("retention", "--max-age", "7d")
    store.ingest()
    assert store.runs() == [] and store.sql("SELECT * FROM received") == []
    for again in (spans, spans[1:]):
        store.ingest(*again)
        bill = store.document("costs", "--label", "tenant=acme")
        assert (bill["runCount"], bill["totals"]["cost"]) == (1, CALL_USD)
        assert store.document("costs")["totals"]["cost"] == CALL_USD


def test_a_span_with_impossible_figures_is_refused_and_its_run_is_incomplete(store):
    trace = Trace()
    root = trace.agent()
    call = json.dumps({"kind": "model", "seq": 1, "usd": "1e40"})
    path = store.folder / "spans.json"
    path.write_text(json.dumps(request_of(root, trace.chat(root), trace.span("chat", root, {"runvigil.call": call}))))
    result = store.invoke("ingest", path)
    assert (result.exit_code, "1 span left out" in result.stderr) == (2, True)
    assert [verdict(run) for run in store.runs()] == [("support", "ok", CALL_USD, False)]


def test_a_trace_that_cannot_be_added_up_is_named_and_costs_only_itself(store, caplog):
    traces = [Trace(), Trace()]
    roots = [trace.agent() for trace in traces]
    store.ingest(*roots, *(trace.chat(root) for trace, root in zip(traces, roots, strict=True)))
    store.sql(f"UPDATE received SET digest = summary WHERE trace = '{traces[0].id}'")
    store.sql("UPDATE traces SET due = 1, size = -1")
    result = store.invoke("runs", "--json")
    assert "1 received trace could not be added up" in result.stderr
    assert traces[1].id in [run["traceId"] for run in json.loads(result.stdout)]
    assert store.sql("SELECT sum(broken), count(due) FROM traces") == [(1, 0)]


def test_two_processes_whose_calls_have_one_missing_parent_are_each_a_run(store):
    trace = Trace()
    missing = trace.agent()
    store.ingest(trace.chat(missing), trace.chat(missing, start=3, end=4, resource={"service.name": "helper"}))
    assert sorted(map(verdict, store.runs())) == [(name, "error", CALL_USD, False) for name in ("helper", "shop")]


def test_a_run_that_crosses_midnight_or_changes_its_model_is_in_each_of_its_groups(store):
    yesterday = datetime.now().astimezone() - timedelta(days=1)
    midnight = datetime.combine(yesterday, datetime.min.time()).timestamp()
    spans = []
    for second_call_at, second_model in ((5, "gpt-4o"), (40, "gpt-4o"), (5, "gpt-4o-mini")):
        trace = Trace(began=midnight - 30)
        root = trace.agent()
        second = {"gen_ai.request.model": second_model}
        spans += [root, trace.chat(root), trace.chat(root, second, start=second_call_at, end=second_call_at + 1)]
    store.ingest(*spans)

    def calls_and_runs(*by):
        return [(group["calls"], group["runs"]) for group in store.document("costs", *by)["groups"]]

    assert calls_and_runs("--by", "day") == [(5, 3), (1, 1)]
    assert calls_and_runs("--by", "model") == [(5, 3), (1, 1)]
    assert calls_and_runs("--by", "day", "--by", "model") == [(4, 3), (1, 1), (1, 1)]


def test_a_plain_span_that_is_marked_as_a_local_root_begins_a_process_with_the_same_resource(store):
    trace = Trace()
    ended_well = {"runvigil.failure.bucket": "ok", "runvigil.termination": "success"}
    failed = {"runvigil.failure.bucket": "error", "runvigil.termination": "error"}
    root = trace.agent("planner", attributes=ended_well, scope="runvigil")
    request = trace.span("POST /research", root, {"runvigil.local_root": True})
    store.ingest(root, request, trace.agent("researcher", request, failed, scope="runvigil"))
    assert [(run["agent"], run["kind"]) for run in store.runs()] == [("planner", "tool")]
