"""One side of a comparison, run in a process of its own by `overhead.py`. It prints its figures as JSON."""

import asyncio
import gc
import json
import os
import resource
import statistics
import sys
import time

MODEL = "gpt-4o"
QUESTION = "What is the weather in Paris, and should I take an umbrella this afternoon?"
MESSAGES = [{"role": "system", "content": "You are a weather assistant."}, {"role": "user", "content": QUESTION}]
ANSWER = "It is sunny and 21 degrees in Paris, so you can leave the umbrella at home."
RESPONSE = {
    "model": "gpt-4o-2024-08-06",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ANSWER}}],
    "usage": {"prompt_tokens": 1200, "completion_tokens": 40, "prompt_tokens_details": {"cached_tokens": 1024}},
}


def sdk_provider():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=10**6))  # so that it drops none
    return provider


def by_hand(tracer, span=None):
    """The spans and events that runvigil would make, without cost, bucket, masking or journal."""
    span = span or (lambda name, kind, attributes: tracer.start_as_current_span(name, attributes=attributes))

    def work(number):
        seq = number * 40
        about = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "bot", "gen_ai.conversation.id": "s-1"}
        with span("invoke_agent bot", "agent", about | {"input": QUESTION}) as run:
            for turn in range(5):
                about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL, "input": json.dumps(MESSAGES)}
                with span(f"chat {MODEL}", "generation", about | {"gen_ai.provider.name": "openai"}) as call:
                    call.set_attributes(
                        {
                            "gen_ai.response.model": RESPONSE["model"],
                            "gen_ai.response.id": f"chatcmpl-{number}-{turn}",
                            "gen_ai.usage.input_tokens": 1200,
                            "gen_ai.usage.output_tokens": 40,
                            "gen_ai.usage.cache_read.input_tokens": 1024,
                            "output": ANSWER,
                        }
                    )
                tokens = {"inputTokens": 1200, "outputTokens": 40, "cachedTokens": 1024, "provider": "openai"}
                fields = {"seq": seq, "model": MODEL, "iteration": turn, "messages": 2, "askedForTools": False}
                run.add_event("model_call", fields | tokens | {"durationMs": 0.1})
                arguments, which = json.dumps({"city": "Paris", "day": turn}), {"callId": "c", "name": "get_weather"}
                about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_weather", "input": arguments}
                run.add_event("tool_call_start", which | {"seq": seq + 1, "args": arguments})
                with span("execute_tool get_weather", "tool", about) as call:
                    call.set_attribute("output", "sunny, 21C")
                run.add_event(
                    "tool_result", which | {"seq": seq, "ok": True, "result": "sunny, 21C", "durationMs": 0.1}
                )
                for step in range(4):
                    run.add_event("plan", {"seq": seq + step, "step": step, "note": "look up the forecast"})
            run.set_attribute("output", ANSWER)
            run.add_event("done", {"seq": seq, "termination": "success"})

    return work


def framework_spans(tracer):
    """The same run in the attributes of OpenInference, which sets them as each span ends, and writes no events."""
    tool = {"name": "get_weather", "description": "The forecast for a city.", "parameters": {"type": "object"}}

    def flattened(side, messages):
        return {
            f"llm.{side}_messages.{position}.message.{key}": value
            for position, message in enumerate(messages)
            for key, value in message.items()
        }

    def content(kind, given, answer, mime_type="application/json"):
        values = {"input.value": given, "output.value": answer, "session.id": "s-1"}
        return values | {"input.mime_type": mime_type, "output.mime_type": mime_type, "openinference.span.kind": kind}

    def work(number):
        messages = list(MESSAGES)
        with tracer.start_as_current_span("bot") as run:
            for turn in range(5):
                with tracer.start_as_current_span("ChatCompletion") as call:
                    reply = {"id": f"chatcmpl-{number}-{turn}"} | RESPONSE
                    request = json.dumps({"messages": messages, "model": MODEL})
                    call.set_attributes(content("LLM", request, json.dumps(reply, separators=(",", ":"))))
                    call.set_attributes(flattened("input", messages))
                    call.set_attributes(flattened("output", [RESPONSE["choices"][0]["message"]]))
                    call.set_attributes(
                        {
                            "llm.provider": "openai",
                            "llm.system": "openai",
                            "llm.model_name": RESPONSE["model"],
                            "llm.invocation_parameters": json.dumps({"model": MODEL}),
                            "llm.tools.0.tool.json_schema": json.dumps(tool),
                            "llm.finish_reason": "stop",
                            "llm.token_count.prompt": 1200,
                            "llm.token_count.completion": 40,
                            "llm.token_count.total": 1240,
                            "llm.token_count.prompt_details.cache_read": 1024,
                        }
                    )
                with tracer.start_as_current_span("get_weather") as call:
                    call.set_attributes(content("TOOL", json.dumps({"city": "Paris", "day": turn}), "sunny, 21C"))
                    call.set_attributes({"tool.name": tool["name"], "tool.description": tool["description"]})
                messages += [{"role": "assistant", "content": ANSWER}, {"role": "tool", "content": "sunny, 21C"}]
            run.set_attributes(content("AGENT", QUESTION, ANSWER, "text/plain") | {"agent.name": "bot"})

    return work


def web_requests(tracer):
    def work(number):
        with tracer.start_as_current_span("GET /orders", attributes={"http.route": "/orders", "url.scheme": "https"}):
            for _ in range(10):
                with tracer.start_as_current_span("SELECT orders", attributes={"db.system.name": "postgresql"}) as span:
                    span.set_attributes({"db.query.text": "SELECT * FROM orders WHERE id = $1", "db.rows": number})

    return work


def with_runvigil():
    import runvigil

    def work(number):
        with runvigil.run("bot", session="s-1", input=QUESTION) as run:
            for turn in range(5):
                with run.model_call(MODEL, provider="openai", input=MESSAGES) as call:
                    call.record(RESPONSE | {"id": f"chatcmpl-{number}-{turn}"})
                with run.tool_call("get_weather", {"city": "Paris", "day": turn}) as call:
                    call.record("sunny, 21C")
                for step in range(4):
                    run.event("plan", {"step": step, "note": "look up the forecast"})
            run.finish(ANSWER)

    runvigil.install()
    return work, lambda: runvigil.flush(600)


def with_logfire():
    from contextlib import contextmanager

    import logfire
    from opentelemetry import trace

    logfire.configure(send_to_logfire=False, console=False, metrics=False, inspect_arguments=False)

    @contextmanager
    def span(name, kind, attributes):
        with logfire.span(name, **attributes):
            yield trace.get_current_span()

    return by_hand(None, span), lambda: logfire.force_flush(600_000)


def with_langfuse():
    from contextlib import contextmanager

    from langfuse import Langfuse
    from opentelemetry import trace

    url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
    client = Langfuse(public_key="pk-lf-local", secret_key="sk-lf-local", base_url=url)

    @contextmanager
    def span(name, kind, attributes):
        with client.start_as_current_observation(name=name, as_type=kind, input=attributes.pop("input")):
            current = trace.get_current_span()
            current.set_attributes(attributes)
            yield current

    return by_hand(None, span), client.flush


def attribute_copier():
    """The floor for any processor: it reads and computes nothing, and adds what RunProcessor added to a sample run."""
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    from runvigil import RunProcessor, _sdk

    added = {}

    class Sample(RunProcessor):
        def _on_ending(self, span):
            before = set(span.attributes)
            super()._on_ending(span)
            added[span.name] = {name: value for name, value in span.attributes.items() if name not in before}

    class Copier(SpanProcessor):
        def _on_ending(self, span):
            _sdk.attributes_of(span).update(added[span.name])

    provider = TracerProvider()
    provider.add_span_processor(Sample())
    by_hand(provider.get_tracer("app"))(0)
    return Copier()


def side(name):
    libraries = {
        "runvigil": with_runvigil,
        "earlier": with_runvigil,
        "logfire": with_logfire,
        "langfuse": with_langfuse,
    }
    if name in libraries:
        return libraries[name]()
    spans, _, addition = name.partition("+")
    work = {"bare": by_hand, "framework": framework_spans, "web": web_requests}[spans]
    scope = "openinference.instrumentation.openai" if spans == "framework" else "app"
    if addition == "install":
        from opentelemetry import trace

        import runvigil

        runvigil.install()
        return work(trace.get_tracer(scope)), lambda: runvigil.flush(600)
    provider = sdk_provider()
    if addition == "processor":
        import runvigil

        provider.add_span_processor(runvigil.RunProcessor())
    elif addition == "attributes":
        provider.add_span_processor(attribute_copier())
    return work(provider.get_tracer(scope)), lambda: provider.force_flush(600_000)


def cpu(name):
    """Each line on standard input asks for that many runs, so that the sides can take turns."""
    work, flush = side(name)
    done = 0
    for line in sys.stdin:
        start = time.process_time()
        for number in range(done, done := done + int(line)):
            work(number)
        flush()
        print(json.dumps((time.process_time() - start) / int(line)), flush=True)


def event():
    import runvigil

    runvigil.install()
    tracer, ours, bare = sdk_provider().get_tracer("app"), [], []
    for _ in range(200):
        with runvigil.run("bot") as run:
            for step in range(100):
                start = time.perf_counter_ns()
                run.event("plan", {"step": step, "note": "look up the forecast"})
                ours.append(time.perf_counter_ns() - start)
        span = tracer.start_span("run")
        for step in range(100):
            start = time.perf_counter_ns()
            span.add_event("plan", {"seq": step, "step": step, "note": "look up the forecast"})
            bare.append(time.perf_counter_ns() - start)
    return {"ours": statistics.median(ours) / 1000, "bare": statistics.median(bare) / 1000}


def growth(step, count, flush):
    """CPU and peak memory after each quarter of the work."""
    quarters = []
    for quarter in range(4):
        start = time.process_time()
        for number in range(quarter * count // 4, (quarter + 1) * count // 4):
            step(number)
        flush()
        quarters.append([time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024])
    return quarters


def longest_pause():
    """Six hundred open runs record a thousand deltas each, which takes the journal through several rotations."""
    import runvigil

    runvigil.install()
    time.sleep(1)  # the price table is loaded meanwhile
    recorder = runvigil.Recorder()
    gc.disable()  # the collector's pauses follow from the whole heap, whoever makes the next object
    pauses = []
    for _ in range(1000):
        for session in range(600):
            delta = {"type": "text_delta", "sessionId": f"s-{session}", "delta": "some more words, " * 9}
            start = time.perf_counter()
            recorder(delta)
            pauses.append(time.perf_counter() - start)
    print(json.dumps({"median": statistics.median(pauses) * 1000, "longest": max(pauses) * 1000}), flush=True)
    os._exit(0)  # sending the open runs is not what is measured


def first_priced_call(model_seconds):
    """The time that recording and ending a process's first model call takes, when the model takes `model_seconds`."""
    import runvigil

    runvigil.install()
    with runvigil.run("bot") as run:
        with run.model_call(MODEL, provider="openai", input=MESSAGES) as call:
            time.sleep(float(model_seconds))
            start = time.perf_counter()
            call.record(RESPONSE)
        took = time.perf_counter() - start
    assert run.cost.usd
    return took * 1000


def many_runs(count):
    work, flush = with_runvigil()
    return growth(work, int(count), flush)


def many_deltas(count):
    import runvigil

    runvigil.install()
    recorder = runvigil.Recorder()
    delta = {"type": "text_delta", "sessionId": "s", "delta": "word "}
    quarters = growth(lambda number: recorder(delta), int(count), lambda: None)
    recorder({"type": "done", "sessionId": "s"})
    runvigil.flush(600)
    return quarters


def many_at_once(count):
    import runvigil

    async def agent():
        async with runvigil.run("bot", input=QUESTION) as run:
            for turn in range(5):
                async with run.model_call(MODEL, provider="openai", input=MESSAGES) as call:
                    await asyncio.sleep(0)
                    call.record(RESPONSE)
                async with run.tool_call("get_weather", {"day": turn}) as call:
                    await asyncio.sleep(0)
                    call.record("sunny, 21C")

    async def wave():
        await asyncio.gather(*(agent() for _ in range(int(count))))

    runvigil.install()
    return growth(lambda number: asyncio.run(wave()), 4, lambda: runvigil.flush(600))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
