import signal
import time

import pytest

from runvigil._journal.layout import process_dirs
from support.agents import DIES_MID_RUN, agent, command, finish, start
from support.killed import assert_killed_run_arrived

INSTALL = "runvigil.install()"


@pytest.mark.parametrize("journal", ["on", "off"])
def test_sigterm_sends_the_run_before_the_process_dies_of_it(backend, home, journal):
    env = backend.env | {"HOW": "15", "RUNVIGIL_JOURNAL": journal}
    printed, _ = agent(INSTALL, DIES_MID_RUN, env=env, status=-signal.SIGTERM)
    assert_killed_run_arrived(backend, printed)
    assert (process_dirs(home), home.exists()) == ([], journal == "on")


@pytest.mark.heavy
@pytest.mark.parametrize("after", [0, 0.02, 0.05, 0.1])
def test_sigterm_in_a_process_that_is_busy_recording_on_one_core(backend, after):
    one_core = "if hasattr(os, 'sched_setaffinity'): os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    program = """
        with runvigil.run("busy") as run:
            say()
            for _ in range(10**7):
                run.event("step")
    """
    process = start(one_core, INSTALL, program, env=backend.env)
    process.stdout.readline()
    time.sleep(after)
    process.terminate()
    finish(process, -signal.SIGTERM)
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["killed"]


def test_sigterm_in_the_middle_of_an_import_does_not_hold_up_the_exporters_own_imports(backend):
    program = """
        import importlib.util
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        class Finder:
            def find_spec(name, *_):  # Python holds its import lock around this
                if name == "interrupted":
                    os.kill(os.getpid(), signal.SIGTERM)

        class Late(OTLPSpanExporter):
            def export(self, spans):
                import colorsys
                return super().export(spans)

        own_provider(lambda _: runvigil.RunExporter(Late()))
        runvigil.install()
        sys.meta_path.insert(0, Finder)
        with runvigil.run("importing"):
            importlib.util.find_spec("interrupted")
            time.sleep(60)
    """
    agent(program, env=backend.env, status=-signal.SIGTERM)
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["killed"]


@pytest.mark.heavy
def test_sigterm_ends_the_process_even_if_the_closing_cannot_finish(backend):
    stuck = "from runvigil._journal.writer import Journal; Journal.end_open_spans = lambda *_: time.sleep(600)"
    printed, _ = agent(INSTALL, stuck, DIES_MID_RUN, env=backend.env | {"HOW": "15"}, status=-signal.SIGTERM)
    command("flush", env=backend.env)
    assert_killed_run_arrived(backend, printed)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "setup",
    [
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); runvigil.install()",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); runvigil.install()",
        "import threading; thread = threading.Thread(target=runvigil.install); thread.start(); thread.join()",
        "os.getpid = lambda: 1; runvigil.install()",
        "own_provider(); runvigil.install()",
    ],
)
def test_our_handler_goes_in_only_over_the_default_on_the_main_thread_where_we_export(backend, setup):
    out, _ = agent(setup, "say(getattr(signal.getsignal(signal.SIGTERM), '__module__', ''))", env=backend.env)
    assert "runvigil" not in out


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("setup", "env"),
    [
        ("runvigil.install(sigterm=False)", {}),
        (INSTALL, {"RUNVIGIL_SIGTERM": "off"}),
        ("runvigil.install(); runvigil.install(sigterm=False)", {}),
        ("runvigil.install(sigterm=False); runvigil.RunExporter()", {}),
    ],
    ids=["option", "variable", "a later call", "a later exporter"],
)
def test_with_the_setting_off_sigterm_is_left_alone_and_the_run_waits_in_the_journal(backend, setup, env):
    untouched = "assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL"
    printed, _ = agent(setup, untouched, DIES_MID_RUN, env=backend.env | env | {"HOW": "15"}, status=-signal.SIGTERM)
    assert backend.runs == []
    command("flush", env=backend.env)
    (run,) = backend.runs
    assert [run.span_id, run.attributes["runvigil.termination"]] == [printed.split()[0], "killed"]


@pytest.mark.parametrize("setting", ["on", "off"])
def test_a_multiprocessing_child_keeps_the_wakeup_descriptor_for_its_event_loop(backend, setting):
    program = """
        import multiprocessing, threading

        def look():
            watched = any(thread.name == "runvigil-sigterm" for thread in threading.enumerate())
            say(signal.set_wakeup_fd(-1), watched)

        child = multiprocessing.get_context("fork").Process(target=look)
        child.start()
        child.join()
    """
    out, _ = agent(INSTALL, program, env=backend.env | {"RUNVIGIL_SIGTERM": setting})
    assert out == f"-1 {setting == 'on'}\n"
