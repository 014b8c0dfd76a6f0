import os
import signal
import subprocess
import sys
import textwrap

import pytest

from runvigil._journal.layout import process_dirs
from support.agents import agent, assert_once, command, finish, start
from support.receiver import Receiver

INSTALL = "runvigil.install()"
WORK = """
    def work(number=0):
        with runvigil.run("child") as run:
            ask(run)
"""


@pytest.mark.heavy
@pytest.mark.parametrize("leaves", ["sys.exit()", "os._exit(0)"])
def test_a_fork_child_delivers_its_own_run_once_and_never_ends_the_one_it_inherited(backend, home, leaves):
    program = f"""
        with trace.get_tracer("app").start_as_current_span("request"), runvigil.run("parent") as run:
            ask(run)
            if os.fork() == 0:
                work()
                {leaves}
            os.wait()
    """
    agent(INSTALL, WORK, program, env=backend.env)
    assert_once(backend.spans, 5)
    runs = {run.attributes["gen_ai.agent.name"]: run.attributes for run in backend.runs}
    assert [runs[name]["runvigil.termination"] for name in ("parent", "child")] == ["success"] * 2
    assert (runs["parent"]["runvigil.model_calls"], runs["child"]["runvigil.local_root"]) == (1, True)
    assert runs["parent"]["runvigil.instance"] != runs["child"]["runvigil.instance"]
    assert process_dirs(home) == []


@pytest.mark.heavy
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_multiprocessing_children_deliver_before_they_leave(protocol):
    program = """
        import multiprocessing
        children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
        [child.start() for child in children]
        [child.join() for child in children]
        assert [child.exitcode for child in children] == [0] * 3
        os._exit(0)
    """
    with Receiver(protocol) as backend:
        agent(INSTALL, WORK, program, env=backend.env)
    assert_once(backend.spans, 6)


def test_the_workers_of_a_pool_that_is_terminated_lose_nothing(backend):
    program = """
        import multiprocessing
        work()
        runvigil.flush()
        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(work, range(30))
    """
    agent(INSTALL, WORK, program, env=backend.env)
    assert_once(backend.spans, 62)


STUCK = """
import ctypes, multiprocessing, signal, sys, runvigil
runvigil.install()

def stuck(ready):
    with runvigil.run("stuck"):
        mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
        libc.pthread_mutex_lock(mutex)
        ready.send("")
        libc.pthread_mutex_lock(mutex)  # no signal makes this return

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    heard, ready = context.Pipe()
    child = context.Process(target=stuck, args=(ready,), daemon=True)
    child.start()
    heard.recv()
    child.join(0.2)
    child.terminate()
    child.join(20)
    print(child.exitcode)
    child.kill()
"""


@pytest.mark.heavy
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_terminate_ends_a_child_that_python_cannot_interrupt_and_its_run_is_sent(backend, tmp_path, method):
    (tmp_path / "stuck.py").write_text(STUCK)
    status = subprocess.check_output([sys.executable, tmp_path / "stuck.py", method], env=os.environ | backend.env)
    assert int(status) == -signal.SIGTERM
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["killed"]


@pytest.mark.heavy
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_child_that_installs_as_it_imports_the_main_module_delivers_before_it_leaves(backend, tmp_path, method):
    program = """
        import multiprocessing, os, sys, runvigil
        runvigil.install()

        @runvigil.run("child")
        def work():
            pass

        if __name__ == "__main__":
            child = multiprocessing.get_context(sys.argv[1]).Process(target=work)
            child.start()
            child.join()
            os._exit(child.exitcode)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(program))
    subprocess.run([sys.executable, tmp_path / "job.py", method], env=os.environ | backend.env, check=True)
    assert_once(backend.spans, 1)


@pytest.mark.heavy
def test_a_sigterm_just_after_a_fork_is_not_lost(backend):
    program = """
        for _ in range(30):
            if (child := os.fork()) == 0:
                time.sleep(20)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            assert os.waitpid(child, 0)[1] == signal.SIGTERM
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()
    """
    agent(INSTALL, program, env=backend.env)


def test_a_sigterm_for_the_child_of_a_worker_leaves_the_worker_alive(backend):
    program = """
        import multiprocessing

        def worker():
            if (child := os.fork()) == 0:
                die(signal.SIGTERM)
            assert os.waitpid(child, 0)[1] == signal.SIGTERM
            time.sleep(0.5)

        process = multiprocessing.get_context("fork").Process(target=worker)
        process.start()
        process.join()
        say(process.exitcode)
    """
    assert agent(INSTALL, program, env=backend.env)[0] == "0\n"


def test_a_child_that_outlives_its_killed_parent_does_not_keep_it_looking_alive(backend):
    program = """
        with runvigil.run("parent"):
            if os.fork() == 0:
                say()
                sys.stdin.read()
                os._exit(0)
            die()
    """
    process = start(INSTALL, program, env=backend.env)
    process.stdout.readline()
    process.wait()
    command("flush", env=backend.env)
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["killed"]
    finish(process, -9)


def test_forking_while_other_threads_record_never_hangs_the_child(backend):
    program = """
        import threading
        work()
        forking = True
        def busy():
            for _ in range(3000):
                if forking:
                    with runvigil.run("busy") as run:
                        run.event("step")
        thread = threading.Thread(target=busy)
        thread.start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                work()
                os._exit(0)
            assert os.wait()[1] == 0
        forking = False
        thread.join()
        assert runvigil.flush()
    """
    agent(INSTALL, WORK, program, env=backend.env)
    assert_once([run for run in backend.runs if run.name == "invoke_agent child"], 11)


SLOW_IMPORTS = """
    import importlib, threading
    from runvigil import _imports

    _imports._MAX_WAIT = 0.1

    def import_in_background(name):
        load = lambda: importlib.import_module(name)
        threading.Thread(target=_imports.background_imports.run, args=(load,)).start()
        time.sleep(0.05)
"""


@pytest.mark.parametrize(
    "before_the_fork",
    [
        "import_in_background('slow')",
        "import_in_background('slow'); import_in_background('slower'); time.sleep(0.1)",
        "_imports._MAX_WAIT = 60; last_hook.append(lambda: import_in_background('slow'))",
    ],
    ids=["a long import", "one that did not wait for its turn", "one that is due just as the fork begins"],
)
def test_a_child_is_never_forked_in_the_middle_of_an_import_of_ours(tmp_path, before_the_fork):
    (tmp_path / "slow.py").write_text("import time; time.sleep(0.5); is_whole = True")
    (tmp_path / "slower.py").write_text("import time; time.sleep(1); is_whole = True")
    # The hook that is registered first runs last.
    first = "import os\nlast_hook = []\nos.register_at_fork(before=lambda: [each() for each in last_hook])\n"
    program = f"""
        sys.path.append({str(tmp_path)!r})
        {before_the_fork}
        if os.fork() == 0:
            begun = [sys.modules[name] for name in ("slow", "slower") if name in sys.modules]
            say([module.__name__ for module in begun if not hasattr(module, "is_whole")])
            os._exit(0)
        os.wait()
    """
    assert finish(start(SLOW_IMPORTS, program, first=first))[0] == "[]\n"


@pytest.mark.slow
def test_eight_processes_share_one_home(backend, home):
    program = "[work() for _ in range(50)]; runvigil.flush()"
    for process in [start(INSTALL, WORK, program, env=backend.env) for _ in range(8)]:
        finish(process)
    assert_once(backend.spans, 800)
    keys = [
        (run.attributes["runvigil.instance"], event.attributes["seq"]) for run in backend.runs for event in run.events
    ]
    assert (len(set(keys)), process_dirs(home)) == (800, [])


def test_a_fork_child_imports_nothing_to_record_a_run(backend):
    """A server that forks for each job would pay for it each time."""
    program = """
        if os.fork() == 0:
            before = set(sys.modules)
            with runvigil.run("child") as run:
                run.event("step")
            say(*[name for name in set(sys.modules) - before if name.startswith("runvigil")])
            os._exit(0)
        os.wait()
    """
    assert agent(INSTALL, program, env=backend.env)[0] == "\n"


@pytest.mark.heavy
def test_a_repeated_report_opens_no_file_of_the_dead_processes_whose_spans_wait(backend, home):
    backend.refuse = lambda spans, headers: 503
    program = """
        for _ in range(20):
            if os.fork() == 0:
                with runvigil.run("job"):
                    pass
                os._exit(0)
            os.wait()
        os._exit(0)
    """
    agent("runvigil.install(metrics=False)", program, env=backend.env)
    assert len(process_dirs(home)) == 20
    command("runs")
    report = """
        from runvigil.cli import main
        sys.addaudithook(lambda event, given: event == "open" and print(given[0], file=sys.stderr))
        main(["runs", "--json", "--limit", "1"])
    """
    out, opened = agent(report)
    assert '"job"' in out
    assert str(home / "processes") not in opened
    assert opened.count(str(home / "history")) <= 1
