"""Small agents as real processes."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import os, signal, sys, time
import runvigil
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

def ask(run):
    with run.model_call("gpt-4o", provider="openai") as call:
        call.record(usage={"prompt_tokens": 100, "completion_tokens": 10})

def plain_spans(count, **attributes):
    tracer = trace.get_tracer("app")
    for number in range(count):
        tracer.start_span("plain", attributes={"n": number, **attributes}).end()

def own_provider(wrap=lambda exporter: exporter, processor=BatchSpanProcessor):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    provider = TracerProvider()
    provider.add_span_processor(processor(wrap(OTLPSpanExporter())))
    trace.set_tracer_provider(provider)
    return provider

def say(*words):
    print(*words, flush=True)

def die(how=signal.SIGKILL):
    os.kill(os.getpid(), how)
    time.sleep(60)
"""
DIES_MID_RUN = """
    with runvigil.run("doomed", session="s-1") as run:
        say(run.id, run.trace_id)
        ask(run)
        run.event("plan", {"steps": 3})
        with run.tool_call("search", {"q": "x"}):
            die(int(os.environ.get("HOW", 9)))
"""
# While the program holds `turns`, our threads do no work. A test that closes all descriptors needs that, since no
# library is safe from a descriptor that is closed while another thread uses it.
BETWEEN_TURNS = """
    import threading
    from runvigil._threads import BackgroundWorker

    turns = threading.Lock()
    take_turn = BackgroundWorker._take_turn

    def take_turn_alone(*arguments):
        with turns:
            return take_turn(*arguments)

    BackgroundWorker._take_turn = take_turn_alone
"""


def start(*code, env=None, python=sys.executable, first=""):
    """`first` is code that comes before any import."""
    program = first + PRELUDE + "\n".join(map(textwrap.dedent, code))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([python, "-c", program], env=os.environ | (env or {}), text=True, **pipes)


def finish(process, status=0):
    """Its standard output and error."""
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert "internal fault" not in err, err
    return out, err


def agent(*code, env=None, status=0):
    return finish(start(*code, env=env), status)


def command(*arguments, env=None, status=0, **more):
    command = [sys.executable, "-m", "runvigil", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, encoding="utf-8", **more)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def assert_once(spans, count):
    assert len(spans) == len({span.span_id for span in spans}) == count
