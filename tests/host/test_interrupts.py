"""Python runs a signal handler in the middle of our code. It may raise, or record a run of its own."""

import contextvars
import ctypes
import gc
import itertools
import json
import signal
import sys
import threading
from contextlib import contextmanager

import pytest

import runvigil
from runvigil._journal.format import SpanEnded
from runvigil._journal.layout import history_files
from runvigil._journal.reader import read_history, replay
from runvigil._locks import holds_any_lock
from support.agents import agent, assert_once, command
from support.time_limits import TimeLimit, time_limit_on_signal
from support.traced import BUCKET, ask, chat

CALL_USD = 0.00035


def own_job(traced):
    with runvigil.run("task", input="hello") as run:
        run.event("plan", {"steps": 1})
        ask(run)
        with run.tool_call("search", {"q": "x"}) as call:
            call.record("found")
        runvigil.heartbeat("searched")


def frameworks_job(traced):
    with traced.tracer.start_as_current_span("task", attributes={"gen_ai.operation.name": "invoke_agent"}):
        traced.tracer.start_span("chat", attributes=chat()).end()


@contextmanager
def at_call(number, action):
    """Do `action` as the `number`th function of runvigil's begins, which is where Python runs a signal handler.

    A function that the agent calls itself is passed over: no code can guard its own first instruction.
    """
    calls = itertools.count()
    places = []

    def is_ours(frame):
        return frame.f_globals.get("__name__", "").startswith("runvigil.")

    def trace(frame, event, argument):
        if not places and is_ours(frame) and is_ours(frame.f_back) and next(calls) == number:
            places.append(frame.f_code.co_qualname)
            action()

    previous = sys.gettrace()
    gc.disable()  # Python ignores what is raised in the finalizer of anyone's garbage
    sys.settrace(trace)
    try:
        yield places
    finally:
        sys.settrace(previous)
        gc.enable()


def try_each_call(job, action, step):
    """Run `job` once for every `step`th call in it. Yields the place, what was raised, and the run left current."""

    def trial(number):
        raised = None
        with at_call(number, action) as places:
            try:
                job()
            except BaseException as error:
                raised = error
        return places, raised, runvigil.current_run()

    job()
    for number in itertools.count(0, step):
        places, raised, current = contextvars.Context().run(trial, number)
        if not places:
            assert number > 50
            return
        yield places[0], raised, current


def history_of(home):
    return [record for path in history_files(home) for record, _ in read_history(path)]


@pytest.fixture(params=["beside an exporter", "alone"])
def traced(request, tracing):
    """Where ours is the only processor, a call's span takes another way."""
    return tracing(is_exported=request.param != "alone")


STEPS = [7, pytest.param(1, marks=pytest.mark.slow)]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("job", [own_job, frameworks_job])
@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeLimit, TimeoutError])
def test_an_interrupt_anywhere_reaches_the_agent_and_leaves_nothing_behind(journalled, home, kind, job, step):
    with time_limit_on_signal(kind):
        trials = try_each_call(lambda: job(journalled), lambda: signal.raise_signal(signal.SIGUSR1), step)
        wrong = [(place, raised, current) for place, raised, current in trials if type(raised) is not kind or current]
    assert wrong == []
    assert not holds_any_lock()

    job(journalled)
    assert journalled.provider.force_flush()
    runs = [span for span in journalled.sent.get_finished_spans() if BUCKET in span.attributes]
    assert max(runs, key=lambda run: run.start_time).attributes["runvigil.cost.total_usd"] == CALL_USD
    gc.collect()
    assert journalled.provider.force_flush()
    records = history_of(home)
    assert None not in records
    assert replay(records).spans == {}
    ended = [record.span.span_id for record in records if isinstance(record, SpanEnded)]
    sent = [f"{span.context.span_id:016x}" for span in journalled.sent.get_finished_spans()]
    assert len(ended) == len(set(ended))
    assert set(ended) <= set(sent)


@pytest.mark.parametrize("step", STEPS)
def test_a_handler_that_records_a_run_anywhere_damages_no_record_and_no_bill(journalled, home, step):
    def handle():
        with runvigil.run("handler") as run:
            ask(run)

    def apart():
        contextvars.Context().run(handle)

    trials = list(try_each_call(lambda: own_job(journalled), apart, step))
    assert [(place, raised) for place, raised, _ in trials if raised] == []
    assert journalled.provider.force_flush()

    count = 2 * len(trials) + 2  # the job also runs before the first trial, and after the last
    sent = [span for span in journalled.sent.get_finished_spans() if BUCKET in span.attributes]
    assert len({span.context.span_id for span in sent}) == len(sent) == count
    assert {span.attributes["runvigil.cost.total_usd"] for span in sent} == {CALL_USD}
    assert None not in history_of(home)
    totals = json.loads(command("costs", "--json", "--limit", "0"))["totals"]
    assert (totals["cost"], totals["complete"]) == (pytest.approx(count * CALL_USD), True)


@pytest.mark.parametrize("step", STEPS)
def test_a_handlers_run_inside_the_interrupted_one_is_billed_once(journalled, home, step):
    def handle():
        with runvigil.run("handler") as run:
            ask(run, given=200)

    trials = list(try_each_call(lambda: own_job(journalled), handle, step))
    assert [(place, raised) for place, raised, _ in trials if raised] == []
    assert journalled.provider.force_flush()
    assert None not in history_of(home)
    totals = json.loads(command("costs", "--json", "--limit", "0"))["totals"]
    assert totals["cost"] == pytest.approx((len(trials) + 2) * CALL_USD + len(trials) * 0.0006)


def test_a_time_limit_that_another_thread_sends_reaches_the_task(tracing):
    """Dramatiq enforces its limit so, with no signal."""

    class TimeLimitExceeded(Exception):
        pass

    def mask(text):
        thread_id = ctypes.c_ulong(threading.get_ident())
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(TimeLimitExceeded))
        for _ in range(1000):
            pass
        return text

    tracing(mask=mask)
    with pytest.raises(TimeLimitExceeded), runvigil.run("task") as run:
        run.event("step", {"note": "hello"})


def test_a_time_limit_while_the_price_table_loads_reaches_the_task_and_the_retry_is_priced(backend):
    program = """
        class TimeLimit(Exception):
            pass

        def time_is_up(number, frame):
            raise TimeLimit

        class Finder:
            def find_spec(name, *_):
                if name.startswith("genai_prices."):
                    sys.meta_path.remove(Finder)
                    signal.raise_signal(signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, time_is_up)
        own_provider().add_span_processor(runvigil.RunProcessor())  # no thread, so the first call loads the table
        sys.meta_path.insert(0, Finder)
        for attempt in range(2):
            try:
                with runvigil.run("task") as run:
                    ask(run)
                say("finished")
            except TimeLimit:
                say("stopped")
    """
    out, _ = agent(program, env=backend.env)
    assert out.split() == ["stopped", "finished"]
    assert_once(backend.runs, 2)
    assert [run.attributes["runvigil.cost.total_usd"] for run in backend.runs] == [CALL_USD] * 2
