import os
import time

import pytest

from runvigil._journal.layout import history_files, process_dirs, read_drops
from support.agents import agent, assert_once, command

INSTALL = "runvigil.install(metrics=False)"
RUNS = """
    def runs(count):
        for _ in range(count):
            with runvigil.run("bot", input="x" * 200) as run:
                run.event("step")
"""
FAULTS = {
    # The kernel then fails a write as it does on a full disk: short first, and then with an error.
    "full": "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))",
    "deleted": "import shutil; shutil.rmtree(os.environ['RUNVIGIL_HOME'])",
}


def size_of(home):
    """Without the bill, which has an age of its own."""
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file() and path.parent.name != "bill")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_home_that_fails_mid_run_costs_one_warning_and_no_span(backend, fault):
    program = f"""
        with runvigil.run("across"):
            runs(5)
            {FAULTS[fault]}
            runs(50)
            assert runvigil.flush()
            runs(5)
    """
    _, err = agent(INSTALL, RUNS, program, env=backend.env)
    command("flush", env=backend.env)
    assert_once(backend.spans, 61)
    assert (err.count("\n"), "cannot be written" in err) == (1, True)


def test_a_home_that_cannot_be_made_costs_one_warning_and_no_span(backend):
    _, err = agent(INSTALL, RUNS, "runs(20)", env=backend.env | {"RUNVIGIL_HOME": "/proc/sys/read-only"})
    assert_once(backend.spans, 20)
    assert (err.count("\n"), "cannot be written" in err) == (1, True)


@pytest.mark.slow
def test_the_journal_comes_back_after_its_home_was_deleted(backend):
    program = f"""
        with runvigil.run("across") as run:
            {FAULTS["deleted"]}
            for _ in range(600):
                run.event("step")
                if os.path.exists(os.environ["RUNVIGIL_HOME"] + "/history"):
                    die()
                time.sleep(0.1)
    """
    agent(INSTALL, program, env=backend.env, status=-9)
    command("flush", env=backend.env)
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["killed"]


def test_delivered_history_goes_first_and_checkpoints_never(backend, home):
    (home / "checkpoints").mkdir(parents=True)
    (kept := home / "checkpoints" / "state").write_text("mine")
    os.utime(kept, (0, 0))
    program = "for _ in range(15): runs(100); assert runvigil.flush()"
    agent(INSTALL, RUNS, program, env=backend.env | {"RUNVIGIL_MAX_SIZE": "400kB"})
    assert_once(backend.spans, 1500)
    assert 200_000 < size_of(home) <= 401_000
    assert (list(read_drops(home)), kept.read_text()) == (["history_files"], "mine")


@pytest.mark.slow
def test_past_the_cap_in_an_outage_what_is_dropped_is_counted(backend, home):
    backend.refuse = lambda spans, headers: 500
    capped = backend.env | {"RUNVIGIL_MAX_SIZE": "1MB"}
    _, err = agent(INSTALL, RUNS, "runs(4000)", env=capped)
    for _ in history_files(home):  # on a slow machine, an exit leaves history for the next process to put into the bill
        if size_of(home) > 1_001_000:
            agent(INSTALL, env=capped)
    assert size_of(home) <= 1_001_000
    assert "never sent are dropped" in err
    backend.refuse = lambda spans, headers: None
    command("flush", env=backend.env)
    assert_once(backend.spans, 4000 - read_drops(home)["size"])


def test_what_is_older_than_the_limit_goes_with_no_command_run(backend, home):
    backend.refuse = lambda spans, headers: 500
    agent(INSTALL, RUNS, "runs(3)", env=backend.env)
    (home / "index").mkdir()
    (home / "index" / "runs.db").write_text("stale")
    long_ago = time.time() - 15 * 86400
    for path in home.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    agent(INSTALL)
    assert (history_files(home), process_dirs(home), (home / "index").exists()) == ([], [], False)
    assert read_drops(home) == {"history_files": 1, "age": 3}
