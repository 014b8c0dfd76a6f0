"""What is counted, as the application's own MeterProvider sees it."""

import pytest

from support.metered import AGENT, BUCKET, MODEL, collections, execute


def test_runs_cost_tokens_and_failures_go_to_the_top_level_agent():
    (points,) = collections("""
        with runvigil.run("planner", session="s-1") as run:
            spend(run, 10, cached=4)
            work("helper", 5)
            with run.tool_call("search", {}) as call:
                call.fail("no network")
        with suppress(OSError), runvigil.run("planner") as run:
            with suppress(OSError), run.model_call("m"):
                raise ConnectionRefusedError("refused, so free")
            spend(run, 7, model="nobody-knows")
            raise OSError
        with runvigil.run("writer", token_budget=1) as run:
            spend(run, 2)
        report("sdk", 100).end()
        record_probe("sum", "wrong", 0.5)
        record_restart("nightly")
        collect()
    """)
    assert points.by("runs", AGENT, BUCKET) == {"planner tool": 1, "planner error": 1, "writer budget": 1}
    assert points.by("run.duration", AGENT) == {"planner": 2, "writer": 1}
    assert points.by("cost.usd", AGENT, MODEL) == {"planner m": 13, "writer m": 2, "- m": 100}
    assert points.by("savings.usd", AGENT) == {"planner": 2}
    assert points.by("tokens", "runvigil.token.type") == {"input": 124, "cache_read": 4}
    assert points.by("unpriced_calls", AGENT, MODEL) == {"planner nobody-knows": 1}
    assert points.by("tool_failures", AGENT, "gen_ai.tool.name") == {"planner search": 1}
    assert points.by("probe.duration", "runvigil.probe.name", "runvigil.probe.outcome") == {"sum wrong": 1}
    assert points.by("restarts", "runvigil.job.name") == {"nightly": 1}
    assert all(name.startswith("runvigil.") and "s-1" not in labels.values() for name, labels, _ in points)


def test_open_runs_show_their_longest_silence_and_what_they_have_spent():
    stuck, moved, ended = collections("""
        from runvigil._processor.tracker import tracker
        clock = time.time_ns
        with runvigil.run("bot") as run:
            spend(run, 3)
            with runvigil.run("inner"):
                time.time_ns = tracker.aggregator._tree._clock = lambda: clock() + 900 * 10**9
                collect()
                runvigil.heartbeat()
                collect()
        collect()
    """)
    assert stuck.by("run.open", AGENT) == {"bot": 1}
    assert stuck.total("run.idle") >= 900 > moved.total("run.idle")
    assert (stuck.total("cost.usd"), stuck.total("runs"), stuck.total("run.last_success")) == (3, None, None)
    assert (ended.total("run.open"), ended.total("run.idle"), ended.total("runs")) == (0, 0, 1)
    assert ended.total("run.last_success") > 1.7e9


def test_a_call_that_is_reported_again_nearer_the_wire_counts_once_at_its_last_price():
    between, after = collections("""
        with runvigil.run("bot"):
            outer, inner = report("framework", 10), report("sdk", 10, "m-1", cached=4)
            outer.end()
            collect()
            inner.end()
        collect()
    """)
    assert between.total("cost.usd") is None
    assert (after.by("cost.usd", MODEL), after.by("tokens", "runvigil.token.type")["input"]) == ({"m-1": 8}, 10)


def test_a_counter_never_falls_and_catches_up_when_an_exported_call_is_repriced():
    totals = collections("""
        outer, inner = report("framework", 10), report("sdk", 10, "m-1", cached=4)
        outer.end()
        collect()
        inner.end()
        collect()
        work(tokens=5)
        collect()
    """)
    assert [points.total("cost.usd") for points in totals] == [10, 10, 8 + 5]
    assert totals[-1].by("tokens", "runvigil.token.type") == {"input": 15, "cache_read": 4}


def test_an_agent_that_is_labelled_only_at_its_end_owns_its_calls_and_sub_runs():
    _, points = collections("""
        tracer, agent = trace.get_tracer("framework"), {"gen_ai.operation.name": "invoke_agent"}
        with tracer.start_as_current_span("POST /chat"), tracer.start_as_current_span("outer") as outer:
            with tracer.start_as_current_span("inner", attributes=agent | {"gen_ai.agent.name": "inner"}):
                report("sdk", 4).end()
            collect()
            outer.set_attributes(agent | {"gen_ai.agent.name": "late"})
        collect()
    """)
    assert (points.by("runs", AGENT), points.by("cost.usd", AGENT)) == ({"late": 1}, {"late": 4})


@pytest.mark.heavy
def test_labels_are_capped_and_totals_stay_exact_over_many_runs():
    (points,) = collections("""
        for number in range(1000):
            work(f"agent {number} \\ud83e")
        collect()
    """)
    runs = points.by("runs", AGENT)
    assert (len(runs), runs["_other"], runs["agent 0 \ufffd"], points.total("cost.usd")) == (101, 900, 1, 1000)


def test_a_provider_that_is_set_after_install_gets_the_totals():
    (points,) = collections("work(); set_meter_provider(provider); collect()", setup="runvigil.install()\n")
    assert points.total("runs") == 1


def test_a_fork_child_reports_only_its_own_counts_on_the_applications_provider():
    _, child, parent = collections("""
        work(tokens=1)
        collect()
        work(tokens=10)
        if os.fork() == 0:
            work(tokens=100)
            collect()
            os._exit(0)
        os.wait()
        collect()
    """)
    assert [(points.total("runs"), points.total("cost.usd")) for points in (child, parent)] == [(1, 100), (2, 11)]


def test_shutting_the_applications_provider_down_is_a_clean_exit():
    output = execute("""
        from opentelemetry.metrics import set_meter_provider
        from opentelemetry.sdk.metrics import MeterProvider, export
        provider = MeterProvider([export.PeriodicExportingMetricReader(export.ConsoleMetricExporter())])
        set_meter_provider(provider)
        runvigil.install()
        work()
        provider.shutdown()
    """).stdout
    assert '"runvigil.process.state": "exited"' in output


def test_scores_are_counted_and_their_numbers_added_up():
    (points,) = collections("""
        with runvigil.run("bot") as run:
            for name, value in [("thumbs", -1), ("thumbs", True), ("thumbs", -1), ("verdict", "wrong")]:
                run.score(name, value)
        collect()
    """)
    assert points.by("scores", "runvigil.score.name", "runvigil.score.label") == {"thumbs -": 3, "verdict wrong": 1}
    assert points.by("score.sum", "runvigil.score.name") == {"thumbs": -1}
