import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from runvigil._export.backlog import BacklogExporter
from runvigil._journal import recovery
from runvigil._journal.layout import history_files, process_dirs
from support.agents import DIES_MID_RUN, agent, assert_once, command, finish, start
from support.killed import assert_killed_run_arrived, closed_runs
from support.receiver import Receiver

INSTALL = "runvigil.install()"


@pytest.mark.parametrize("taker", ["a later process", "flush", "flush with no endpoint set"])
def test_a_run_that_was_killed_arrives_under_its_own_ids(backend, home, taker):
    printed, _ = agent(INSTALL, DIES_MID_RUN, env=backend.env, status=-9)
    if taker == "a later process":
        agent(INSTALL, env=backend.env)
    else:
        assert "Nothing is waiting" in command("flush", env=backend.env if taker == "flush" else {})
    assert_killed_run_arrived(backend, printed)
    assert (process_dirs(home), len(closed_runs(home))) == ([], 1)


@pytest.mark.parametrize("labelled", ["at the start", "never"])
def test_a_frameworks_run_that_was_killed_arrives_with_its_cost(backend, labelled):
    label = {"gen_ai.operation.name": "invoke_agent"} if labelled == "at the start" else {}
    program = f"""
        chat = {{"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}}
        tracer = trace.get_tracer("framework")
        with tracer.start_as_current_span("theirs", attributes={label}):
            with tracer.start_as_current_span("chat", attributes=chat) as call:
                call.set_attributes({{"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}})
            with tracer.start_as_current_span("chat", attributes=chat):
                die()
    """
    agent(INSTALL, program, env=backend.env, status=-9)
    command("flush", env=backend.env)
    (run,) = backend.runs
    assert [run.attributes[f"runvigil.{key}"] for key in ("termination", "cost.total_usd", "cost.complete")] == [
        "killed", 0.00035, False,
    ]  # fmt: skip
    assert_once(backend.spans, 3)


def test_a_run_left_open_at_exit_is_closed_and_sent(backend):
    agent(INSTALL, "run = runvigil.run('forgotten').__enter__(); ask(run)", env=backend.env)
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["killed"]


def test_a_torn_last_record_loses_only_itself(backend, home):
    printed, _ = agent(INSTALL, DIES_MID_RUN, env=backend.env, status=-9)
    (folder,) = process_dirs(home)
    for path in (*folder.open_histories(), *folder.numbered("outbox")):
        path.write_bytes(path.read_bytes() + (500).to_bytes(4, "little") + b"half a record")
    command("flush", env=backend.env)
    assert_killed_run_arrived(backend, printed)
    assert len(closed_runs(home)) == 1


def test_takers_at_once_recover_it_once(backend, home):
    printed, _ = agent(INSTALL, DIES_MID_RUN, env=backend.env, status=-9)
    takers = [start("say(); input()", INSTALL, "runvigil.flush()", env=backend.env) for _ in range(3)]
    for taker in takers:
        taker.stdout.readline()
    for taker in takers:
        print(file=taker.stdin, flush=True)
    for taker in takers:
        finish(taker)
    assert_killed_run_arrived(backend, printed)
    assert len(closed_runs(home)) == 1


@pytest.mark.heavy
@pytest.mark.parametrize("at", ["os.truncate", "ProcessDir.mark_closed", "BatchExporter.export"])
def test_a_taker_that_is_killed_half_way_leaves_the_rest_to_the_next(backend, home, at):
    printed, _ = agent(INSTALL, DIES_MID_RUN, env=backend.env, status=-9)
    imports = "from runvigil._journal.layout import ProcessDir; from runvigil._export.batches import BatchExporter"
    agent(imports, f"{at} = lambda *_: die()", INSTALL, "runvigil.flush()", env=backend.env, status=-9)
    command("flush", env=backend.env)
    assert_killed_run_arrived(backend, printed)
    assert len(closed_runs(home)) == 1


def test_a_kill_between_the_two_writes_of_a_span_does_not_call_a_finished_run_killed(backend, home):
    program = """
        from runvigil._journal.outbox import Outbox
        put = Outbox.put
        Outbox.put = lambda *given: (put(*given), die())
        with runvigil.run("bot"):
            pass
    """
    agent(INSTALL, program, env=backend.env, status=-9)
    command("flush", env=backend.env)
    for runs in (backend.runs, closed_runs(home)):
        assert [run.attributes["runvigil.termination"] for run in runs] == ["success"]


def test_a_run_is_recovered_whole_after_its_file_was_rotated_and_the_first_ones_removed(backend, home):
    program = """
        with runvigil.run("long") as run:
            ask(run)
            for step in range(3000):
                run.event("step", {"n": step})
            die()
    """
    agent(INSTALL, program, env=backend.env | {"RUNVIGIL_MAX_SIZE": "500kB"}, status=-9)
    files = history_files(home)
    assert len(files) > 1
    for path in files[:-1]:
        path.unlink()
    command("flush", env=backend.env)
    (run,) = backend.runs
    assert [event.attributes["n"] for event in run.events[1:-1]] == list(range(3000))
    assert run.attributes["runvigil.cost.total_usd"] == 0.00035


def test_a_run_that_the_sampler_drops_is_journalled_but_never_exported(backend, home):
    agent(INSTALL, DIES_MID_RUN, env=backend.env | {"OTEL_TRACES_SAMPLER": "always_off"}, status=-9)
    command("flush", env=backend.env)
    (run,) = closed_runs(home)
    assert (backend.spans, run.attributes["runvigil.cost.total_usd"]) == ([], 0.00035)
    assert run.attributes["runvigil.cost.complete"] is False


@pytest.mark.heavy
@pytest.mark.parametrize("differs", ["endpoint", "key and service"])
def test_two_applications_on_one_home_never_get_each_others_spans(backend, differs):
    mine = backend.env | {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=tenant-one", "OTEL_SERVICE_NAME": "one"}
    printed, _ = agent(INSTALL, DIES_MID_RUN, env=mine, status=-9)
    with Receiver() as other:
        theirs = (
            other.env if differs == "endpoint" else {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=2", "OTEL_SERVICE_NAME": "2"}
        )
        agent(INSTALL, "runvigil.flush()", env=mine | theirs)
        assert "OTEL_SERVICE_NAME=one" in command("flush", env=mine | theirs, status=1)
        assert other.spans == backend.spans == []
    command("flush", env=mine)
    assert_killed_run_arrived(backend, printed)


def test_keys_are_never_stored_and_other_peoples_content_leaves_the_disk_once_sent(backend, home):
    program = """
        with runvigil.run("bot"):
            given = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": "my diary"}
            trace.get_tracer("theirs").start_span("chat", attributes=given).end()
            plain_spans(1, query="my diary")
            runvigil.flush()
            die()
    """
    env = backend.env | {"OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20hunter2", "RUNVIGIL_CONTENT": "none"}
    agent(INSTALL, program, env=env, status=-9)
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert (b"bot" in stored, b"hunter2" in stored, b"diary" in stored) == (True, False, False)
    assert backend.spans[0].attributes["gen_ai.input.messages"] == "my diary"
    assert home.stat().st_mode & 0o777 == 0o700


WRITER = """
    runvigil.price(runvigil.Usage(input_tokens=1, output_tokens=1), model="gpt-4o")
    runvigil.install(max_size="2MB", max_age="1d", metrics=False)
    for line in sys.stdin:
        if os.fork() == 0:
            os.write(1, f"{os.getpid()}\\n".encode())
            with open(line.strip(), "wb", buffering=0) as acknowledged:
                for _ in range(2000):
                    with runvigil.run("writer") as run:
                        for step in range(5):
                            run.event("step", {"n": step})
                            acknowledged.write(f"{run.id} step\\n".encode())
                            ask(run)
                            acknowledged.write(f"{run.id} model_call\\n".encode())
                    acknowledged.write(f"{run.id} done\\n".encode())
            time.sleep(600)
        os.wait()
        say("dead")
"""


def wait_for_size(path, size):
    while not path.exists() or path.stat().st_size < size:
        time.sleep(0.001)


@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_all_that_a_writer_had_acknowledged_arrives_wherever_it_is_killed(backend, home, tmp_path, monkeypatch, kills):
    """The writers are forked from one process, which spares each of them the start of Python."""
    rng, acknowledged = random.Random(kills), {}
    for name, value in backend.env.items():
        monkeypatch.setenv(name, value)
    parent, carrier = start(WRITER), BacklogExporter()
    for number in range(kills):
        print(path := tmp_path / f"acknowledged-{number}", file=parent.stdin, flush=True)
        writer = int(parent.stdout.readline())
        wait_for_size(path, rng.randint(1, 12_000))  # up to 40 runs. The writer goes on, so the kill lands anywhere
        os.kill(writer, signal.SIGKILL)
        assert parent.stdout.readline() == "dead\n"
        for line in path.read_text().splitlines():
            run_id, event = line.split()
            acknowledged.setdefault(run_id, []).append(event)
        carrier.send(home)
    finish(parent)
    command("flush")

    arrived = {}
    for run in backend.runs:  # a writer killed between a send and its deletion sends again, and then the same
        assert arrived.setdefault(run.span_id, run) == run
    assert len(acknowledged) > kills
    for run_id, events in acknowledged.items():
        run = arrived[run_id]
        assert [event.name for event in run.events[: len(events)]] == events
        assert run.attributes.get("runvigil.cost.total_usd", 0) >= 0.00035 * events.count("model_call") - 1e-12
        assert events[-1] != "done" or run.attributes["runvigil.termination"] == "success"
    assert sum(run.attributes["runvigil.termination"] == "killed" for run in arrived.values()) > kills / 3
    spans = {span.span_id for span in backend.spans}
    assert all(span.parent_id in spans for span in backend.spans if span.parent_id)


def test_a_version_1_home_opens_whole(backend, home):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "home-v1", home)
    (folder,) = process_dirs(home)
    meta = folder.path / "meta.json"
    meta.write_text(meta.read_text().replace("http://127.0.0.1:4318", backend.url))

    assert "Sent 3 spans" in command("flush", env=backend.env)
    (run,) = backend.runs
    assert [event.name for event in run.events] == ["model_call", "plan", "tool_call_start", "error"]
    assert (run.attributes["runvigil.cost.total_usd"], run.resource["service.name"]) == (0.00035, "fixture")
    buckets = [span.attributes["runvigil.failure.bucket"] for span in closed_runs(home)]
    assert buckets == ["ok", "ok", "tool", "error", "budget", "error"]
    assert "doomed" in command("runs")


def test_a_journal_of_a_later_version_is_left_alone_with_a_clear_word(backend, home, caplog):
    agent(INSTALL, DIES_MID_RUN, env=backend.env, status=-9)
    (path,) = process_dirs(home)[0].open_histories()
    path.write_bytes(later := path.read_bytes().replace(b"history 2", b"history 3", 1))
    recovery.close_dead(home)
    assert ("upgrade runvigil" in caplog.text, path.read_bytes()) == (True, later)
