"""What an application may do to its own process, and what runvigil must leave as it found it."""

import json

import pytest

from support.agents import BETWEEN_TURNS, agent, assert_once, command, finish, start
from support.environments import environment
from support.metered import AGENT, APPLICATIONS_PROVIDER

ONE_RUN = "with runvigil.run('bot') as run: ask(run)"


def test_a_daemon_that_closes_all_descriptors_gets_none_of_our_bytes_and_loses_no_run(backend, tmp_path):
    program = """
        with runvigil.run("across") as run:
            ask(run)
            assert runvigil.flush()
            with turns:
                plain_spans(1)
                os.closerange(3, 256)
                files = [open(f"data-{number}", "wb", buffering=0) for number in range(20)]
            ask(run)
        assert runvigil.flush()
        for file in files:
            file.write(b"mine")
            file.close()
    """
    agent(BETWEEN_TURNS, "runvigil.install(metrics=False)", program, env=backend.env)
    assert [path.read_bytes() for path in tmp_path.glob("data-*")] == [b"mine"] * 20
    assert_once(backend.spans, 4)
    assert [(run["termination"], run["cost"]) for run in json.loads(command("runs", "--json"))] == [("success", 0.0007)]


@pytest.mark.parametrize(("journal", "warnings"), [(False, 0), (True, 1)])
def test_a_user_with_no_home_folder_has_runs_exported(backend, monkeypatch, tmp_path, journal, warnings):
    for name in ("HOME", "RUNVIGIL_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    unknown_user = "import pwd; pwd.getpwuid = {}.__getitem__"
    _, err = agent(unknown_user, f"runvigil.install(journal={journal})", ONE_RUN, env=backend.env)
    assert_once(backend.spans, 2)
    assert err.count("set RUNVIGIL_HOME") == len(err.splitlines()) == warnings
    assert list(tmp_path.iterdir()) == []


def test_a_flood_of_one_warning_does_not_mute_the_one_about_the_disk(tmp_path):
    (tmp_path / "a-file").touch()
    program = """
        for number in range(500):
            runvigil.price(runvigil.Usage(input_tokens=1, output_tokens=1), model=f"tenant-{number}")
        runvigil.install(home="a-file/home")
    """
    _, err = agent(program, ONE_RUN)
    assert err.count("no price is known") == 100
    assert "a-file/home cannot be written" in err.splitlines()[-1]


THREADS_LEFT = """
    import threading
    for thread in threading.enumerate():
        if thread is not threading.main_thread():
            thread.join(30)
    say(*sorted(thread.name for thread in threading.enumerate()))
"""


def test_providers_with_a_run_exporter_leave_no_thread_or_file_open_after_shutdown(home):
    program = """
        import psutil
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        for _ in range(10):
            exporter = InMemorySpanExporter()
            provider = TracerProvider(shutdown_on_exit=False)
            provider.add_span_processor(SimpleSpanProcessor(runvigil.RunExporter(exporter)))
            provider.get_tracer("app").start_span("work").end()
            provider.shutdown()
            assert len(exporter.get_finished_spans()) == 1
    """
    out, _ = agent(program, THREADS_LEFT, "say(psutil.Process().open_files())")
    assert out == "MainThread\n[]\n"


def test_shutting_the_installed_provider_down_stops_every_thread(backend):
    shut_down = "trace.get_tracer_provider().shutdown()"
    out, _ = agent("runvigil.install()", ONE_RUN, shut_down, THREADS_LEFT, env=backend.env)
    assert out == "MainThread\n"
    assert_once(backend.spans, 2)


def test_reports_metrics_and_capture_give_a_wrapped_agent_one_name():
    program = """
        import json
        from runvigil.testing import capture
        set_meter_provider(provider)
        runvigil.install()

        def work():
            tracer = trace.get_tracer("framework")
            workflow = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "Agent workflow"}
            agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "planner"}
            counts = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
            with tracer.start_as_current_span("workflow", attributes=workflow):
                with tracer.start_as_current_span("agent", attributes=agent):
                    tracer.start_span("chat", attributes={"gen_ai.request.model": "gpt-4o", **counts}).end()

        work()
        collect()
        with capture() as runs:
            work()
        say(runs.only.name)
    """
    points, captured = agent(APPLICATIONS_PROVIDER, program)[0].splitlines()
    in_metrics = {labels[AGENT] for _, labels, value in json.loads(points) if AGENT in labels and value}
    in_reports = {run["agent"] for run in json.loads(command("runs", "--json"))}
    assert in_metrics == in_reports == {captured} == {"planner"}


@pytest.mark.slow
def test_capture_sees_a_call_under_openinference_whose_tracer_cannot_be_copied():
    program = """
        from openinference.instrumentation import OITracer, TraceConfig
        from runvigil.testing import capture
        runvigil.install()
        tracer = OITracer(trace.get_tracer("openinference.instrumentation.openai"), TraceConfig())
        counts = {"llm.token_count.prompt": 100, "llm.token_count.completion": 10}
        with capture() as runs, runvigil.run("bot"):
            attributes = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o", **counts}
            tracer.start_span("ChatCompletion", attributes=attributes).end()
        say(len(runs.only.model_calls), float(runs.only.cost.usd))
    """
    python = environment("openinference", ["openinference-instrumentation"])
    assert finish(start(program, python=python))[0] == "1 0.00035\n"


@pytest.mark.slow
def test_trio_runs_in_a_multiprocessing_child_with_no_complaint(backend, hosts_python):
    program = """
        import multiprocessing, trio, warnings
        warnings.simplefilter("error", RuntimeWarning)
        runvigil.install()

        @runvigil.run("child")
        async def work():
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(step)

        async def step():
            await trio.sleep(0)
            ask(runvigil.current_run())

        child = multiprocessing.get_context("fork").Process(target=trio.run, args=(work,))
        child.start()
        child.join()
        sys.exit(child.exitcode)
    """
    _, err = finish(start(program, env=backend.env, python=hosts_python))
    assert err == ""
    assert [run.attributes["runvigil.cost.total_usd"] for run in backend.runs] == [0.00105]


@pytest.mark.slow
def test_a_run_that_trio_cancels_is_no_error(backend, hosts_python):
    program = """
        import trio
        runvigil.install()

        async def main():
            with trio.CancelScope() as scope:
                async with runvigil.run("cancelled"):
                    scope.cancel()
                    await trio.sleep_forever()
            assert scope.cancelled_caught

        trio.run(main)
    """
    finish(start(program, env=backend.env, python=hosts_python))
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["cancelled"]
