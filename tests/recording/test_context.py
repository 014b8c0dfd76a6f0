"""Threads, tasks and generators: runs never mix their events, parents or totals."""

import asyncio
import contextvars
import gc
import inspect
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest
from opentelemetry import context, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import Span, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import runvigil
from runvigil import _sdk
from runvigil._recording.provider import use_provider
from support.traced import ask, event_names, ours


@pytest.fixture(autouse=True)
def clean_context(caplog):
    token = context.attach(context.Context())
    yield
    context.detach(token)
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


def assert_apart(traced, count):
    assert len(traced.runs) == count
    for span in traced.runs:
        number = int(span.attributes["gen_ai.agent.name"])
        assert span.parent is None
        assert ours(span)["usage.input_tokens"] == 3 * number
        assert [event.attributes["n"] for event in span.events if event.name == "mine"] == [number] * 3
        assert sum(child.parent == span.context for child in traced.spans) == 6
    seqs = [event.attributes["seq"] for span in traced.runs for event in span.events]
    assert len(seqs) == len(set(seqs))


@runvigil.tool
def note(number):
    runvigil.current_run().event("mine", {"n": number})
    return number


def test_one_run_object_that_is_entered_many_times_at_once_gives_as_many_runs(traced):
    shared = runvigil.run("bot", token_budget=25)

    async def agent(tokens):
        async with shared as run:
            for _ in range(2):
                await asyncio.sleep(0)
                ask(run, tokens, 0)

    async def main():
        await asyncio.gather(agent(10), agent(20), agent(30))

    asyncio.run(main())
    with shared as outer, shared as inner:
        ask(inner, 1, 0)
        ask(outer, 2, 0)
    figures = [(ours(span)["usage.input_tokens"], ours(span)["failure.bucket"]) for span in traced.runs]
    assert figures == [(20, "ok"), (40, "budget"), (60, "budget"), (1, "ok"), (3, "ok")]
    assert runvigil.current_run() is None


def test_runs_in_threads_stay_apart(traced):
    together = threading.Barrier(8)

    def agent(number):
        with runvigil.run(str(number)) as run:
            for _ in range(3):
                together.wait()
                ask(run, number)
                note(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(agent, range(1, 9)))
    assert_apart(traced, 8)


def test_runs_in_tasks_stay_apart(traced):
    async def agent(number):
        async with runvigil.run(str(number)) as run:
            for _ in range(3):
                async with run.model_call("gpt-4o") as call:
                    await asyncio.sleep(0)
                    call.record(usage={"prompt_tokens": number, "completion_tokens": 1})
                note(number)

    async def main():
        await asyncio.gather(*map(agent, range(1, 51)))

    asyncio.run(main())
    assert_apart(traced, 50)


def test_decorated_generators_that_take_turns_stay_apart(traced):
    def agent(number):
        for _ in range(3):
            ask(runvigil.current_run(), number)
            yield note(number)

    for _ in zip(*(runvigil.run(str(number))(agent)(number) for number in (1, 2, 3)), strict=True):
        assert runvigil.current_run() is None
    assert_apart(traced, 3)


def test_two_overlapping_sub_runs_have_7_tokens_each_and_the_parent_14(traced):
    @runvigil.run("child")
    async def child():
        await asyncio.sleep(0)
        ask(runvigil.current_run(), 7, 0)
        await asyncio.sleep(0)

    @runvigil.run
    async def parent():
        await asyncio.gather(child(), child())

    asyncio.run(parent())
    assert [ours(span)["usage.input_tokens"] for span in traced.runs] == [7, 7, 14]


def test_a_call_belongs_to_its_run_in_a_bare_thread_and_inside_another_run(traced):
    with runvigil.run("outer") as outer, ThreadPoolExecutor(1) as pool:
        pool.submit(ask, outer).result()
        pool.submit(contextvars.copy_context().run, note, 1).result()
        with runvigil.run("inner"):
            ask(outer)
    assert (ours(traced.named("outer"))["iterations"], ours(traced.named("outer"))["tool_calls"]) == (2, 1)
    assert ours(traced.named("inner"))["model_calls"] == 0


@runvigil.run("streaming")
async def decorated_stream():
    for number in range(5):
        yield number


async def stream_with_block():
    async with runvigil.run("streaming"):
        for number in range(5):
            yield number


@pytest.mark.parametrize("stream", [decorated_stream, stream_with_block])
def test_a_break_out_of_an_async_generator_ends_one_run_and_leaves_the_context_intact(traced, stream):
    async def main():
        with traced.tracer.start_as_current_span("request") as request:
            async for _ in stream():
                break
            for _ in range(3):
                await asyncio.sleep(0)
            assert runvigil.current_run() is None
            with runvigil.run("next"):
                pass
            assert trace.get_current_span() is request

    asyncio.run(main())
    assert ours(traced.named("streaming")).items() >= {"termination": "cancelled", "failure.bucket": "ok"}.items()
    assert traced.named("next").parent == traced.named("request").context


def test_an_async_generator_left_open_is_closed_with_its_loop(traced):
    kept, closed = [], []

    @runvigil.run
    async def stream():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    async def main():
        kept.append(stream())
        await anext(kept[0])

    asyncio.run(main())
    assert (closed, ours(traced.run)["termination"]) == ([True], "cancelled")


def test_a_generator_that_is_collected_inside_other_work_does_not_disturb_it(traced):
    def stream():
        with runvigil.run("streaming"):
            yield 1

    abandoned = stream()
    next(abandoned)
    with runvigil.run("other") as other:
        del abandoned
        gc.collect()
        assert runvigil.current_run() is other
    assert runvigil.current_run() is None
    assert not trace.get_current_span().get_span_context().is_valid


def test_a_cancelled_task_is_no_error_and_the_cancellation_passes(traced):
    @runvigil.run
    async def agent():
        async with runvigil.current_run().tool_call("wait"):
            await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(agent())
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    expected = {"termination": "cancelled", "failure.bucket": "ok", "tool_failures": 0}
    assert ours(traced.run).items() >= expected.items()


def test_a_decorated_generator_still_takes_sends_and_throws_and_returns(traced):
    @runvigil.run
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "bye"

    generator = echo()
    assert (next(generator), generator.send("hello"), generator.throw(KeyError())) == ("ready", "hello", "caught")
    with pytest.raises(StopIteration, match="bye"):
        next(generator)
    assert (ours(traced.run)["output"], ours(traced.run)["termination"]) == ("bye", "success")


def test_a_tool_keeps_its_signature_and_records_its_arguments_by_name(traced):
    class Shop:
        @runvigil.tool("price")
        async def look_up(self, item: str, currency="EUR") -> int:
            """What an item costs."""
            return 3

    assert asyncio.run(Shop().look_up("tea")) == 3
    assert traced.spans == ()
    with runvigil.run("bot"):
        asyncio.run(Shop().look_up("tea", currency="JPY"))
    assert inspect.iscoroutinefunction(Shop.look_up)
    assert (list(inspect.signature(Shop().look_up).parameters), Shop.look_up.__doc__) == (
        ["item", "currency"],
        "What an item costs.",
    )
    assert event_names(traced.run) == ["tool_call_start", "tool_result", "done"]
    assert traced.run.events[0].attributes["args"] == '{"item": "tea", "currency": "JPY"}'
    assert traced.run.events[1].attributes["result"] == "3"


@pytest.fixture
def alone():
    """A provider whose only processor is ours, where a call's span takes the short way."""
    provider = TracerProvider(span_limits=SpanLimits(max_attributes=7, max_events=3), shutdown_on_exit=False)
    provider.add_span_processor(runvigil.RunProcessor())
    earlier = use_provider(provider)
    yield provider
    use_provider(earlier)


needs_the_short_way = pytest.mark.skipif(
    version("opentelemetry-sdk").startswith("1.40."), reason="this SDK counts every span, and so starts each itself"
)


def assert_same_fields(quick, stock):
    own_to_each = {"_context", "_lock", "_attributes", "_events", "_links", "_record_end_metrics"}
    assert type(quick) is type(stock)
    assert vars(quick).keys() == vars(stock).keys()
    assert {name for name, value in vars(quick).items() if value != vars(stock)[name]} <= own_to_each


@needs_the_short_way
def test_a_call_is_started_as_the_sdk_would_have_started_it(alone):
    tracer = _sdk.OwnTracer(alone, "app", runvigil.RunProcessor)
    state = trace.TraceState([("vendor", "x")])
    remote = trace.NonRecordingSpan(trace.SpanContext(5, 6, True, trace.TraceFlags(1), state))
    parent = tracer.stock.start_span("parent", trace.set_span_in_context(remote))

    quick = tracer.start_child(parent, "child", trace.SpanKind.CLIENT, 42)
    stock = tracer.stock.start_span("child", trace.set_span_in_context(parent), trace.SpanKind.CLIENT, start_time=42)

    assert_same_fields(quick, stock)
    assert (quick.context[0], *quick.context[2:]) == (stock.context[0], *stock.context[2:])
    assert quick.context.span_id not in (0, stock.context.span_id, parent.context.span_id)
    for span in (quick, stock):
        for number in range(10):
            span.set_attribute(f"key.{number}", number)
            span.add_event("step")
    assert (
        (quick.dropped_attributes, quick.dropped_events) == (stock.dropped_attributes, stock.dropped_events) == (3, 7)
    )


@needs_the_short_way
def test_a_run_is_started_as_the_sdk_would_have_started_it(alone):
    tracer = _sdk.OwnTracer(alone, "app", runvigil.RunProcessor)
    assert tracer.start_root("run", trace.SpanKind.INTERNAL, 42) is None
    stock = tracer.stock.start_span("run", start_time=42)
    tracer.learn_from(stock)

    quick = tracer.start_root("run", trace.SpanKind.INTERNAL, 42)

    assert_same_fields(quick, stock)
    assert quick.context[2:] == stock.context[2:]
    assert quick.context.trace_id not in (0, stock.context.trace_id)


def context_of_a_new_run():
    with runvigil.run("bot"):
        return trace.get_current_span().get_span_context()


def test_a_later_run_heeds_a_remote_parent_and_a_sampler_that_was_changed(alone):
    assert context_of_a_new_run().trace_flags.sampled
    state = trace.TraceState([("vendor", "x")])
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(5, 6, True, trace.TraceFlags(0), state))):
        beneath = context_of_a_new_run()
    after = context_of_a_new_run()
    assert (beneath.trace_id, beneath.trace_flags.sampled, beneath.trace_state) == (5, False, state)
    assert (after.trace_flags.sampled, len(after.trace_state)) == (True, 0)

    alone.sampler = alone.get_tracer("runvigil").sampler = ALWAYS_OFF
    assert not context_of_a_new_run().trace_flags.sampled


def test_an_sdk_whose_spans_have_a_part_that_we_do_not_know_starts_them_itself(alone, monkeypatch):
    constructor = Span.__init__

    def with_a_new_part(span, *args, **kwargs):
        constructor(span, *args, **kwargs)
        span._entities = []

    monkeypatch.setattr(Span, "__init__", with_a_new_part)
    with runvigil.run("bot") as run:
        with run.tool_call("first"):
            first = trace.get_current_span()
        with run.tool_call("second"):
            second = trace.get_current_span()
    assert first._entities is not second._entities


def test_a_processor_that_is_added_during_a_call_sees_its_end(alone):
    exporter = InMemorySpanExporter()
    with runvigil.run("bot") as run:
        with run.tool_call("unseen"):
            unseen = trace.get_current_span()
        with run.tool_call("seen"):
            alone.add_span_processor(SimpleSpanProcessor(exporter))
        ask(run)
    assert not unseen.is_recording()
    assert "runvigil.call" in unseen.attributes
    assert [span.name for span in exporter.get_finished_spans()] == [
        "execute_tool seen",
        "chat gpt-4o",
        "invoke_agent bot",
    ]


def test_a_call_whose_span_the_application_has_ended_counts_once(alone):
    with runvigil.run("bot") as run:
        root = trace.get_current_span()
        with run.tool_call("search"):
            trace.get_current_span().end()
    assert root.attributes["runvigil.tool_calls"] == 1


def test_the_events_and_links_of_one_call_are_its_own(alone):
    elsewhere = trace.SpanContext(5, 6, is_remote=True)
    with runvigil.run("bot") as run:
        with run.tool_call("first"):
            first = trace.get_current_span()
            first.add_event("retry")
            first.add_link(elsewhere)
        with run.tool_call("second"):
            second = trace.get_current_span()
    assert [event.name for event in first.events] == ["retry"]
    assert [link.context for link in first.links] == [elsewhere]
    assert (second.events, second.links, second.dropped_events) == ((), (), 0)
    assert json.loads(second.to_json())["events"] == []


def test_a_run_ends_through_the_sdk_if_that_counts_its_spans(monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED", "true")
    reader = InMemoryMetricReader()
    provider = TracerProvider(meter_provider=MeterProvider([reader], shutdown_on_exit=False), shutdown_on_exit=False)
    provider.add_span_processor(runvigil.RunProcessor())
    earlier = use_provider(provider)
    try:
        with runvigil.run("bot") as run:
            ask(run)
    finally:
        use_provider(earlier)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    counts = {metric.name: sum(point.value for point in metric.data.data_points) for metric in metrics}
    assert counts == {"otel.sdk.span.started": 2, "otel.sdk.span.live": 0}
