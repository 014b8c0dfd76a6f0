import gc
import itertools
import random
import weakref
from decimal import Decimal

import pytest
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags

import runvigil
from runvigil._model.totals import decode_call
from runvigil._processor.live_span import LiveSpan
from support.traced import Traced, ask, chat, event_names, ours

AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "theirs"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}


def under(span):
    return Context() if span is None else trace.set_span_in_context(span)


def agent_with_one_call(tracer):
    with tracer.start_as_current_span("agent", attributes=AGENT):
        tracer.start_span("chat", attributes=chat()).end()


@pytest.mark.parametrize("place", [0, 1, 2])
def test_every_exporter_sees_the_cost_whatever_the_order_of_registration(place):
    exporters, provider = (InMemorySpanExporter(), InMemorySpanExporter()), TracerProvider(shutdown_on_exit=False)
    processors = [SimpleSpanProcessor(exporters[0]), BatchSpanProcessor(exporters[1])]
    processors.insert(place, runvigil.RunProcessor())
    for processor in processors:
        provider.add_span_processor(processor)
    agent_with_one_call(provider.get_tracer("app"))
    provider.shutdown()
    assert [ours(exporter.get_finished_spans()[-1])["cost.total_usd"] for exporter in exporters] == [0.00035] * 2


def test_alone_it_uses_no_disk(traced, home):
    agent_with_one_call(traced.tracer)
    assert (len(traced.runs), home.exists()) == (1, False)


def test_a_second_run_processor_does_not_double_the_bill(traced):
    traced.provider.add_span_processor(runvigil.RunProcessor())
    agent_with_one_call(traced.tracer)
    assert ours(traced.run)["model_calls"] == 1


def test_it_works_inside_a_processor_that_forwards_only_the_public_hooks():
    inner, exporter = runvigil.RunProcessor(), InMemorySpanExporter()

    class Forwarding(SpanProcessor):
        on_start, on_end = staticmethod(inner.on_start), staticmethod(inner.on_end)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Forwarding())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    agent_with_one_call(provider.get_tracer("app"))
    assert ours(exporter.get_finished_spans()[-1])["cost.total_usd"] == 0.00035


def test_spans_that_are_no_agents_pass_untouched(traced):
    with traced.tracer.start_as_current_span("GET /", attributes={"http.route": "/"}):
        traced.tracer.start_span("SELECT").end()
        agent_with_one_call(traced.tracer)
    assert (dict(traced.named("GET /").attributes), dict(traced.named("SELECT").attributes)) == (
        {"http.route": "/"},
        {},
    )


def test_a_root_with_calls_of_its_own_is_a_run_and_a_lone_call_is_not(traced):
    traced.tracer.start_span("lone", attributes=chat()).end()
    with traced.tracer.start_as_current_span("POST /ask"):
        traced.tracer.start_span("chat", attributes=chat(200)).end()
    assert ours(traced.named("lone"))["cost.call_usd"] == 0.00035
    assert (traced.run.name, ours(traced.run)["usage.input_tokens"]) == ("POST /ask", 200)


def test_a_run_under_a_remote_parent_is_marked_as_a_local_root(traced):
    remote = NonRecordingSpan(SpanContext(1, 2, is_remote=True, trace_flags=TraceFlags(1)))
    with trace.use_span(remote), runvigil.run("bot"):
        pass
    assert ours(traced.run)["local_root"] is True


def test_a_root_that_says_ok_over_an_agent_that_failed_last_has_failed_and_keeps_its_status(traced):
    with traced.tracer.start_as_current_span("root", attributes={"gen_ai.operation.name": "invoke_workflow"}) as root:
        with traced.tracer.start_as_current_span("agent", attributes=AGENT) as agent:
            agent.set_status(StatusCode.ERROR, "boom")
        root.set_status(StatusCode.OK)
    span = traced.named("root")
    assert (ours(span)["failure.bucket"], ours(span)["failure.message"]) == ("error", "boom")
    assert span.status.status_code is StatusCode.OK


def test_a_tool_span_with_an_error_type_and_no_status_is_a_failure(traced):
    with runvigil.run("bot"):
        traced.tracer.start_span("search", attributes=TOOL | {"error.type": "LookupError"}).end()
    assert ours(traced.run)["failure.message"] == 'The tool "search" failed: LookupError'


def test_their_calls_inside_ours_are_counted_and_logged_once(traced):
    with runvigil.run("bot") as run:
        with run.model_call("gpt-4o", input=["hi"]) as call:
            traced.tracer.start_span("chat", attributes=chat()).end()
            call.record(usage={"prompt_tokens": 100, "completion_tokens": 10})
        with run.tool_call("search") as call:
            traced.tracer.start_span("search", attributes=TOOL).end()
        with traced.tracer.start_as_current_span("search", attributes=TOOL), run.tool_call("search"):
            pass
        traced.tracer.start_span("chat", attributes=chat()).end()
    assert (ours(traced.run)["model_calls"], ours(traced.run)["tool_calls"]) == (2, 2)
    assert event_names(traced.run) == ["model_call", *["tool_call_start", "tool_result"] * 2, "model_call", "done"]
    assert traced.run.events[0].attributes["messages"] == 1


def test_a_late_call_is_priced_and_reaches_the_runs_that_are_still_open(traced):
    with runvigil.run("outer"):
        with runvigil.run("inner") as inner:
            pass
        ask(inner)
    late = decode_call(ours(traced.named("chat gpt-4o"))["call"])
    assert (late.usd, late.seq > ours(traced.named("inner"))["end_seq"]) == (Decimal("0.00035"), True)
    assert (ours(traced.named("outer"))["cost.total_usd"], ours(traced.named("outer"))["cost.own_usd"]) == (0.00035, 0)


def nodes_alive():
    gc.collect()
    return sum(isinstance(each, LiveSpan) for each in gc.get_objects())


@pytest.mark.slow
def test_spans_that_never_end_and_chains_of_late_children_leak_nothing(traced):
    def churn(parent):
        for _ in range(500):
            never_ended = traced.tracer.start_span("agent", attributes=AGENT)
            traced.tracer.start_span("chat", under(never_ended), attributes=chat()).end()
            child = traced.tracer.start_span("job", under(parent), attributes=AGENT)
            parent.end()
            parent = child
        traced.exporter.clear()
        traced.provider.force_flush()
        return parent, weakref.ref(never_ended)

    parent, _ = churn(traced.tracer.start_span("first"))
    before = nodes_alive()
    parent, never_ended = churn(parent)
    assert nodes_alive() <= before + 20
    assert never_ended() is None


class Plan:
    """A span of a random tree, with the truth about what lies beneath it."""

    def __init__(self, kind, scope="app", attributes=None, children=()):
        self.kind, self.scope, self.attributes, self.children = kind, scope, attributes or {}, list(children)
        self.calls = [call for child in self.children for call in child.calls]
        self.own = [call for child in self.children if child.kind != "agent" for call in child.own]


def plan_call(rng, serial, scopes):
    """One real call, reported by each of `scopes`. Counts are drawn from few values, so that many are equal."""
    given, made = rng.choice([100, 200]), rng.choice([10, 20])
    plan = None
    for scope in scopes:
        attributes = chat(given, made, **({"gen_ai.response.id": f"id-{serial}"} if rng.random() < 0.5 else {}))
        if plan is not None and rng.random() < 0.3:
            attributes = {"gen_ai.operation.name": "chat"}
        plan = Plan("call", scope, attributes, [plan] if plan else [])
    plan.calls = plan.own = [(given, made)]
    return plan


def plan_tree(rng, serials, scopes, depth, kind="agent"):
    children = [
        plan_call(rng, next(serials), scopes)
        if depth == 0 or rng.random() < 0.5
        else plan_tree(rng, serials, scopes, depth - 1, rng.choice(["agent", "step", "tool"]))
        for _ in range(rng.randint(1, 3))
    ]
    return Plan(kind, attributes={"agent": AGENT, "step": {}, "tool": TOOL}[kind], children=children)


def check_totals(traced, plans):
    for span in traced.runs:
        plan, found = plans[span.context.span_id], ours(span)
        assert found["model_calls"] == len(plan.calls)
        assert found["usage.input_tokens"] == sum(given for given, _ in plan.calls)
        assert found["cost.total_usd"] == pytest.approx(
            sum(given * 2.5 + made * 10 for given, made in plan.calls) / 1e6
        )
        assert found["cost.own_usd"] == pytest.approx(sum(given * 2.5 + made * 10 for given, made in plan.own) / 1e6)


def standing_calls(traced):
    calls = {f"{s.context.span_id:016x}": decode_call(ours(s)["call"]) for s in traced.spans if "call" in ours(s)}
    replaced = {call.replaces for call in calls.values()}
    return [call for key, call in calls.items() if call.kind == "model" and call.counted and key not in replaced]


now = itertools.count(1_790_000_000 * 10**9, 10**6).__next__


def replay(traced, root, rng, wait_for_children):
    """Starts and ends in a random order, with the label at the start or only at the end.

    The reports of one call end together, in any order. All else interleaves freely.
    """
    plans, spans, waiting, open_plans = {}, {}, [(root, None)], []

    def start(plan, parent):
        early = plan.attributes if rng.random() < 0.5 else None
        tracer = traced.provider.get_tracer(plan.scope)
        spans[plan] = span = tracer.start_span(plan.kind, under(parent), attributes=early, start_time=now())
        plans[span.context.span_id] = plan
        return span

    def end(plan):
        spans[plan].set_attributes(plan.attributes)
        spans[plan].end(now())

    def can_end(plan):
        started = all(child in spans for child in plan.children)
        return started and not (wait_for_children and any(child in open_plans for child in plan.children))

    def reports(plan):
        return [plan, *(reports(plan.children[0]) if plan.children else [])]

    while waiting or open_plans:
        ready = [plan for plan in open_plans if can_end(plan)]
        if waiting and (not ready or rng.random() < 0.6):
            plan, parent = waiting.pop(rng.randrange(len(waiting)))
            open_plans.append(plan)
            for report in reports(plan) if plan.kind == "call" else [plan]:
                parent = start(report, parent)
            waiting += [] if plan.kind == "call" else [(child, parent) for child in plan.children]
        else:
            open_plans.remove(plan := rng.choice(ready))
            ending = reports(plan) if plan.kind == "call" else [plan]
            for report in rng.sample(ending, len(ending)):
                end(report)
    return plans


@pytest.mark.parametrize("wait_for_children", [True, False], ids=["in order", "with late children"])
def test_for_any_tree_and_order_of_ending_the_total_is_the_sum_of_the_distinct_calls(wait_for_children):
    serials = iter(range(10**6))
    for seed in range(150):
        rng, traced = random.Random(seed), Traced()
        root = plan_tree(rng, serials, rng.sample(["framework", "instrumentor", "sdk"], rng.randint(1, 3)), 3)
        plans = replay(traced, root, rng, wait_for_children)
        counts = sorted((call.usage.input_tokens, call.usage.output_tokens) for call in standing_calls(traced))
        assert counts == sorted(root.calls), seed
        if wait_for_children:
            check_totals(traced, plans)


def test_for_reports_side_by_side_in_any_order_each_call_counts_once():
    for seed in range(200):
        rng, traced, clock = random.Random(seed), Traced(), 1_780_000_000 * 10**9 + seed * 10**12
        agent, calls = traced.tracer.start_span("agent", attributes=AGENT), rng.randint(1, 5)
        for number in range(calls):
            scopes, moments = rng.sample(["a", "b", "c"], rng.randint(1, 3)), []
            for depth, scope in enumerate(scopes):
                named = {"gen_ai.response.id": f"{seed}-{number}"} if rng.random() < 0.5 else {}
                parent = agent if depth == 0 or rng.random() < 0.7 else None
                tracer, start = traced.provider.get_tracer(scope), clock + number * 10**9
                span = tracer.start_span("chat", under(parent), attributes=chat(**named), start_time=start + depth)
                moments.append((span, start + 10**8 - depth))
            for span, end in rng.sample(moments, len(moments)):
                span.end(end)
        agent.end()
        assert (ours(traced.run)["model_calls"], len(standing_calls(traced))) == (calls, calls), seed
