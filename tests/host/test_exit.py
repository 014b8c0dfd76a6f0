"""With a backend that never answers, a process still ends within three seconds.

A stopwatch would measure the machine. So these add up the waits that runvigil asked for, and that ran out.
"""

import signal
import socket

import pytest

from support.agents import agent

NOTE_WAITS = """
    import threading
    from runvigil._threads import Signal

    wait = Signal.wait

    def noting_wait(self, timeout):
        has_come = wait(self, timeout)
        if not has_come and not threading.current_thread().name.startswith("runvigil-"):
            say(max(timeout, 0))
        return has_come

    Signal.wait = noting_wait
"""
RUNS = """
    with runvigil.run("finished") as run:
        ask(run)
    left_open = runvigil.run("open").__enter__()
"""
SETUPS = {
    "install": "runvigil.install()",
    "a wrapped exporter": "own_provider(runvigil.RunExporter); runvigil.install()",
    "a wrapped exporter alone": "own_provider(runvigil.RunExporter, SimpleSpanProcessor)",
}


@pytest.fixture
def silent_backend():
    """Its settings. It takes connections, for spans and for metrics, and never reads them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "setup", [pytest.param(name, marks=[] if name == "install" else pytest.mark.slow) for name in SETUPS]
)
def test_all_the_waits_of_an_exit_add_up_to_under_three_seconds(silent_backend, setup):
    out, err = agent(NOTE_WAITS, SETUPS[setup], RUNS, env=silent_backend)
    assert 0 < sum(map(float, out.split())) < 3
    assert "not sent in time" in err


@pytest.mark.heavy
def test_sigterm_waits_under_three_seconds_for_a_closing_that_is_stuck(silent_backend):
    stuck = """
        from runvigil import _sigterm
        from runvigil._runtime import Runtime

        seconds_until = _sigterm._seconds_until
        _sigterm._seconds_until = lambda deadline: say(seconds := seconds_until(deadline)) or seconds
        Runtime.end_process = lambda *_: time.sleep(600)
    """
    program = [stuck, "runvigil.install()", RUNS, "die(signal.SIGTERM)"]
    out, _ = agent(*program, env=silent_backend, status=-signal.SIGTERM)
    assert 0 <= float(out) < 3
