"""A new history file restates the open runs a few at a time. Until it has them all, the one before is needed too."""

import json
from collections import Counter

import pytest

from runvigil._journal import recovery
from runvigil._journal.layout import history_files, process_dirs
from runvigil._journal.policy import RetentionPolicy
from runvigil._journal.retention import Trim
from runvigil._liveness.tail import JournalTail, marked_files, own_name
from support.agents import BETWEEN_TURNS, agent, assert_once, command, finish, start
from support.killed import closed_runs

COUNT = 40
NAMES = sorted(f"bot-{number}" for number in range(COUNT))

# Each run has a priced call behind it, and a tool call open. No thread finishes a rotation behind the test's back.
OPEN_RUNS = f"""
    import contextvars, pathlib
    from runvigil._install import installed
    from runvigil._journal.history import History

    sys.modules[History.__module__]._RESTATE_SPANS = 4
    History.maintain = lambda self: None
    runvigil.install(metrics=False)
    history = installed().runtime.journal.history

    def begin(name):
        run = runvigil.run(name).__enter__()
        ask(run)
        return run, run.tool_call("search").__enter__()

    def markers():
        return len(list(pathlib.Path(os.environ["RUNVIGIL_HOME"]).glob("processes/*/open.*")))

    def fill_the_file():
        history._room = 0
        history._restated_bytes = 0

    contexts = [contextvars.Context() for _ in range({COUNT})]
    blocks = [context.run(begin, f"bot-{{number}}") for number, context in enumerate(contexts)]
    runs = [run for run, _ in blocks]

    def end(number):
        for block in reversed(blocks[number]):
            contexts[number].run(block.__exit__, None, None, None)
"""
HALF_A_ROTATION = """
    fill_the_file()
    runs[30].event("step")
    ask(runs[31])
    end(32)
    assert markers() == 2
"""


def assert_all_are_closed_once(runs):
    """After `HALF_A_ROTATION`."""
    by_name = {run.attributes["gen_ai.agent.name"]: run for run in runs}
    assert (sorted(by_name), len(runs)) == (NAMES, COUNT)
    for name, run in by_name.items():
        assert run.attributes["runvigil.termination"] == ("success" if name == "bot-32" else "killed")
        assert run.attributes["runvigil.cost.total_usd"] == (0.0007 if name == "bot-31" else 0.00035)
    assert [event.name for event in by_name["bot-30"].events] == ["model_call", "tool_call_start", "step", "error"]
    assert by_name["bot-39"].attributes["runvigil.failure.message"].endswith('during the tool call "search".')


@pytest.fixture
def killed_mid_rotation(backend, home):
    """The process's folder."""
    stop_export = "from runvigil._export.worker import ExportWorker; ExportWorker._take_turn = lambda *_: 600"
    agent(stop_export, OPEN_RUNS, HALF_A_ROTATION, "die()", env=backend.env, status=-9)
    (folder,) = process_dirs(home)
    assert len(folder.open_histories()) == 2
    return folder


def test_runs_that_were_restated_and_those_that_were_not_are_all_recovered(killed_mid_rotation, backend, home):
    command("flush", env=backend.env)
    assert_all_are_closed_once(backend.runs)
    assert_all_are_closed_once(closed_runs(home))
    assert_once(backend.spans, 3 * COUNT + 1)
    assert process_dirs(home) == []
    assert sorted(run["agent"] for run in json.loads(command("runs", "--json", "--limit", "100"))) == NAMES
    assert json.loads(command("costs", "--json"))["totals"]["cost"] == pytest.approx((COUNT + 1) * 0.00035)


def test_a_taker_that_dies_between_the_two_markers_leaves_no_run_to_be_closed_twice(killed_mid_rotation, backend, home):
    taker = """
        from runvigil._journal import layout, recovery
        mark_closed = layout.ProcessDir.mark_closed
        layout.ProcessDir.mark_closed = lambda folder: (mark_closed(folder, below=last_marker(folder)), die())
        last_marker = lambda folder: layout.number_of(folder.numbered("open")[-1])
        recovery.close_dead(layout.Path(os.environ["RUNVIGIL_HOME"]))
    """
    agent(taker, status=-9)
    assert len(killed_mid_rotation.open_histories()) == 1
    command("flush", env=backend.env)
    assert_all_are_closed_once(backend.runs)
    assert_all_are_closed_once(closed_runs(home))


# A copy of the home is what a kill at that moment would leave: nothing is buffered, and the copy's lock is free.
COPY_BEFORE_EACH_CHANGE = """
    import itertools, shutil
    numbers = itertools.count()

    def copy_home(frame, event, function):
        if event == "c_call" and function in (os.write, os.open, os.replace, os.unlink, os.utime):
            shutil.copytree(os.environ["RUNVIGIL_HOME"], f"copies/{next(numbers):03}-{acknowledged}")

    turns.acquire()  # or a background thread may write what this one has staged, where `copy_home` does not see it
    fill_the_file()
    acknowledged = 0
    sys.setprofile(copy_home)
    while not acknowledged or markers() == 2:
        runs[-1].event("step")
        acknowledged += 1
    runs[-1].event("step")
    die()
"""


def test_a_kill_before_any_change_to_the_files_of_a_rotation_loses_no_run_and_no_event(tmp_path):
    agent(BETWEEN_TURNS, OPEN_RUNS, COPY_BEFORE_EACH_CHANGE, status=-9)
    markers = []
    for copy in sorted((tmp_path / "copies").iterdir()):
        markers.append(len(process_dirs(copy)[0].open_histories()))
        recovery.close_dead(copy)
        runs = {run.attributes["gen_ai.agent.name"]: run for run in closed_runs(copy)}
        assert (sorted(runs), len(closed_runs(copy))) == (NAMES, COUNT), copy.name
        assert {run.attributes["runvigil.cost.total_usd"] for run in runs.values()} == {0.00035}, copy.name
        acknowledged = int(copy.name.partition("-")[2])
        steps = Counter(event.name for event in runs[f"bot-{COUNT - 1}"].events)["step"]
        assert steps in (acknowledged, acknowledged + 1), copy.name
    assert (markers[0], max(markers), markers[-1]) == (1, 2, 1)


@pytest.fixture
def do():
    """Has a live process with open runs execute a line."""
    process = start(OPEN_RUNS, "for line in sys.stdin: exec(line); say()")

    def do(line):
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == "\n", process.stderr.read()

    do("pass")
    yield do
    finish(process)


def seen_by(tail, home):
    """By name, each open run's model calls and last progress."""
    (folder,) = process_dirs(home)
    tail.catch_up(marked_files(folder))
    return {own_name(run): (run.opened.totals.model_calls, run.opened.progress) for run in tail.open_runs()}


def test_the_watchdogs_tail_follows_every_run_through_a_rotation_however_seldom_it_looks(do, home):
    always = JournalTail()
    before_only = JournalTail()
    expected = seen_by(always, home)
    assert seen_by(before_only, home) == expected
    assert sorted(expected) == NAMES

    do("fill_the_file()")
    marker_counts = []
    for number in reversed(range(10, COUNT)):
        name = f"bot-{number}"
        if number % 3:
            do(f"runs[{number}].event('step {number}')")
            expected[name] = (1, f"step {number}")
        else:
            do(f"end({number})")
            del expected[name]
        marker_counts.append(len(marked_files(process_dirs(home)[0])))
        assert seen_by(always, home) == expected
        assert seen_by(JournalTail(), home) == expected
    assert (marker_counts[:3], marker_counts[-1]) == ([2, 2, 2], 1)
    assert seen_by(before_only, home) == expected


def test_retention_keeps_the_earlier_file_until_the_rotation_is_over(do, home):
    do("fill_the_file(); runs[0].event('step')")
    Trim(home, RetentionPolicy(max_age=86400, max_size=0, hold=None), None).run()
    assert len(history_files(home)) == 2
    do("[runs[0].event('step') for _ in range(100) if markers() == 2]")
    Trim(home, RetentionPolicy(max_age=86400, max_size=0, hold=None), None).run()
    assert len(history_files(home)) == 1
    assert sorted(seen_by(JournalTail(), home)) == NAMES


def test_no_one_call_restates_more_than_a_few_of_600_open_runs():
    """That is what would pause the agent."""
    program = """
        from runvigil._journal import history
        history._MAX_SEGMENT_BYTES = 500_000
        history.History.maintain = lambda self: None
        encode_start = history._encode_start
        restated = []

        def counting_encode_start(entry):
            restated[-1] += 1
            return encode_start(entry)

        runvigil.install(metrics=False)
        recorder = runvigil.Recorder()
        history._encode_start = counting_encode_start
        for _ in range(6):
            for session in range(600):
                restated.append(0)
                recorder({"type": "text_delta", "sessionId": f"s-{session}", "delta": "some more words " * 9})
        say(sum(restated[600:]), max(restated))
        die()
    """
    total, most = map(int, agent(program, status=-9)[0].split())
    assert total >= 600
    assert most <= 20
