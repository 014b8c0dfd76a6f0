"""`runvigil supervise` as a process, over real jobs."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from runvigil._checkpoints import Checkpoints
from support.pids import alive
from support.servers import eventually

FAILS = ("sh", "-c", "echo $$ >> starts; echo no quota >&2; exit 3")
WAITS = ("sh", "-c", "echo $$ >> starts; exec sleep 120")


def starts():
    return [int(pid) for pid in Path("starts").read_text().split()] if Path("starts").exists() else []


def job(source):
    Path("job.py").write_text(
        f"import os, time, runvigil\nprint(os.getpid(), file=open('starts', 'a'), flush=True)\n{source}"
    )
    return sys.executable, "job.py"


@pytest.fixture
def supervise(command):
    def run(*words):
        process = command("supervise", "--backoff", "0", *words)
        process.said = process.communicate()[1]
        return process

    return run


@pytest.mark.slow
def test_a_command_that_always_fails_runs_four_times_and_stays_given_up_until_reset(supervise, webhook):
    first = supervise("--name", "night", "--alert", webhook.url, "--", *FAILS)
    assert (first.returncode, len(starts())) == (1, 4)
    told = "\n".join(message["message"] for message in webhook.messages)
    assert [f"Restart {count} in" in told for count in (1, 2, 3, 4)] == [True, True, True, False]
    assert webhook.messages[-1]["title"].startswith("[critical]")
    assert "3 restarts in 1h is reached. The job exited with status 3. Its last error output: no quota" in told
    assert first.said.splitlines().count("no quota") == 4

    again = supervise("--name", "night", "--", *FAILS)
    assert (again.returncode, len(starts())) == (1, 4)
    assert "runvigil supervise --reset --name=night" in again.said

    assert supervise("--reset", "--name=night", "--alert", webhook.url).returncode == 0
    assert webhook.messages[-1]["title"] == "[cleared] night: gave_up"
    supervise("--name", "night", "--max-total", "1", "--", *FAILS)
    assert len(starts()) == 6


def test_a_cap_of_three_is_four_runs(supervise):
    assert (supervise("--max-restarts", "3", "--", *FAILS).returncode, len(starts())) == (1, 4)


@pytest.mark.heavy
def test_success_is_not_restarted_and_gives_the_next_night_its_restarts_back(supervise):
    every_other = ("sh", "-c", "echo $$ >> starts; exit $(($(wc -l < starts) % 2))")
    assert [supervise("--max-restarts", "1", *every_other).returncode for _ in range(2)] == [0, 0]
    assert len(starts()) == 4


def test_a_restart_waits_until_the_whole_tree_is_gone(supervise):
    script = """
        if [ -e daemon ]; then ! grep -qs '^State:.[^Z]' /proc/$(cat daemon)/status; exit; fi
        setsid sh -c 'trap "" TERM; echo $$ > daemon; exec sleep 120' &
        until [ -s daemon ]; do sleep 0.01; done; kill -9 $$
    """
    done = supervise("--max-restarts", "1", "--grace", "0.3s", "--", "sh", "-c", script)
    assert done.returncode == 0
    assert "Restart 1 in 0s. The job was killed by SIGKILL." in done.said


@pytest.mark.slow
def test_a_killed_supervisors_successor_ends_the_orphan_and_keeps_the_count(command, supervise):
    words = ("--backoff", "0", "--max-restarts", "1", "--", *WAITS)
    for count in (1, 2):
        supervisor = command("supervise", *words)
        eventually(lambda count=count: len(starts()) == count)
        assert [alive(pid) for pid in starts()] == [False] * (count - 1) + [True]
        supervisor.kill()
    last = supervise(*words)
    assert (last.returncode, [alive(pid) for pid in starts()]) == (1, [False, False])
    assert "lost its supervisor" in last.said


@pytest.mark.parametrize("name", ["TERM", "INT"])
def test_a_signal_is_passed_on_and_the_job_is_not_restarted(command, name):
    script = f"trap 'echo got {name}; exit 7' {name}; echo ready; read _"
    supervisor = command("supervise", "--backoff", "0", "--", "sh", "-c", script)
    assert supervisor.stdout.readline() == "ready\n"
    supervisor.send_signal(signal.Signals[f"SIG{name}"])
    assert (supervisor.stdout.read(), supervisor.wait()) == (f"got {name}\n", 7)


@pytest.mark.slow
def test_a_stop_during_the_backoff_is_quick_and_costs_no_extra_run(command, supervise):
    supervisor = command("supervise", "--backoff", "1h", "--", *FAILS)
    assert any("Restart 1 in 1h" in line for line in supervisor.stderr)
    supervisor.terminate()
    assert supervisor.wait() == 128 + signal.SIGTERM
    assert (supervise("--", *FAILS).returncode, len(starts())) == (1, 4)


@pytest.mark.slow
def test_a_job_has_one_supervisor_and_another_folder_is_another_job(command, supervise, monkeypatch):
    command("supervise", "--", *WAITS)
    eventually(starts)
    second = supervise("--", *WAITS)
    assert (second.returncode, "has a supervisor already" in second.said) == (2, True)
    Path("other").mkdir()
    monkeypatch.chdir("other")
    command("supervise", "--", *WAITS)
    assert eventually(starts)


@pytest.mark.slow
def test_a_rate_limit_loop_is_a_stall_though_it_exits_0_when_told_to_stop(supervise, backend):
    retries = job("""
import contextlib, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
runvigil.install()
with runvigil.run("night") as run:
    runvigil.Checkpoints("job").step("fetch", int)
    for _ in range(2000):
        with contextlib.suppress(OSError), run.model_call("gpt-4o"):
            raise OSError("429")
        time.sleep(0.05)
""")
    done = supervise("--stall-after", "1s", "--idle-limit", "never", "--max-restarts", "0", "--", *retries)
    assert done.returncode == 1
    assert 'since its last step, "checkpoint fetch"' in done.said
    assert "Last checkpoint: step 'fetch' of job 'job'" in done.said
    (run,) = {run.span_id: run for run in backend.runs}.values()
    (finding,) = [span for span in backend.spans if span.name == "finding gave_up"]
    assert run.attributes["runvigil.termination"] == "killed"
    assert finding.attributes["runvigil.finding.run"] == run.span_id
    assert (finding.resource["service.name"], run.resource["service.name"][:15]) == ("runvigil", "unknown_service")


@pytest.mark.slow
def test_neither_progress_nor_rest_after_a_run_is_a_stall(supervise):
    steady = job("""
runvigil.install()
with runvigil.run("night"):
    for _ in range(60):
        runvigil.heartbeat()
        time.sleep(0.1)
time.sleep(6)
""")
    assert (supervise("--stall-after", "5s", "--", *steady).returncode, len(starts())) == (0, 1)


def test_a_short_limit_leaves_a_job_the_time_to_start(supervise):
    done = supervise("--stall-after", "0.1s", "--max-restarts", "0", "--", "sleep", "0.5")
    assert (done.returncode, done.said) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["--stall-after", "--idle-limit"])
def test_a_job_that_hangs_before_any_run_is_stalled_under_a_given_limit(supervise, limit):
    done = supervise(limit, "0.2s", "--max-restarts", "0", "--", *WAITS)
    assert (done.returncode, "stalled with no run open" in done.said) == (1, True)
    assert "only after runvigil.install()" in done.said
    assert not any(map(alive, starts()))


@pytest.mark.slow
def test_an_unknown_outcome_stops_it_at_once_even_through_a_shell_until_it_is_settled(supervise):
    job("runvigil.Checkpoints('job').step('push', os.kill, os.getpid(), 9)")
    words = ("--", "sh", "-c", f"{sys.executable} job.py 2> /dev/null || exit 9")
    for _ in range(2):
        stopped = supervise(*words)
        assert (stopped.returncode, len(starts())) == (1, 2)
        assert "runvigil checkpoints settle job push --done" in stopped.said
    Checkpoints("job").settle("push", done=True)
    assert (supervise(*words).returncode, len(starts())) == (0, 3)


def test_version_1_state_is_carried_on_and_a_commands_secret_is_not_stored(supervise, home):
    for folder in ("supervisor", "attempts"):
        shutil.copytree(Path(__file__).parents[1] / "fixtures" / "operations-v1" / folder, home / folder)
    assert "Stopped for a person: step 'push'" in supervise("--name", "night", "--", "true").said
    done = supervise("--max-restarts", "0", "--", "false", "--password", "hunter2", "--api-key=hunter2")
    assert "false --password [masked] --api-key=[masked]: Gave up" in done.said
    assert not any(b"hunter2" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.heavy
def test_an_alert_url_in_a_jobs_command_or_error_goes_no_further(supervise, home, webhook, backend, monkeypatch):
    monkeypatch.setenv("RUNVIGIL_ALERT", webhook.url)
    done = supervise("--max-restarts", "0", "--", "sh", "-c", 'echo "no $1" >&2; exit 1', "--alert", webhook.url)
    (ours,) = [line for line in done.said.splitlines() if line.startswith("runvigil:")]
    assert "--alert [masked]: Gave up" in ours
    assert "Its last error output: no [masked]." in ours
    assert webhook.secret not in str([webhook.wait_for(), backend.spans[0].attributes])
    assert not any(webhook.secret.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "give a command"),
        ("-- no-such-program", f"no-such-program cannot be started: {os.strerror(2)}"),
        ("--max-restarts many -- true", '--max-restarts must be a whole number, got "many"'),
        ("--reset --name typo", "nothing to reset"),
    ],
)
def test_a_wrong_call_exits_2(supervise, words, complaint):
    done = supervise(*words.split())
    assert (done.returncode, complaint in done.said) == (2, True)


@pytest.mark.slow
def test_a_folder_that_has_been_removed_is_a_wrong_call(python):
    in_no_folder = "import os, runvigil.cli; os.mkdir('x'); os.chdir('x'); os.rmdir('../x'); runvigil.cli.main()"
    process = python("-c", in_no_folder, "supervise", "--", "true")
    assert ("the current folder has been removed" in process.communicate()[1], process.returncode) == (True, 2)


@pytest.mark.slow
def test_a_supervisor_that_cannot_count_stops_and_alerts_without_the_disk(supervise, webhook):
    ruins_the_home = 'echo $$ >> starts; rm -r "$RUNVIGIL_HOME"/alerts; touch "$RUNVIGIL_HOME"/alerts; exit 1'
    done = supervise("--name", "night", "--alert", webhook.url, "--", "sh", "-c", ruins_the_home)
    assert (done.returncode, len(starts())) == (2, 1)
    assert [message["title"] for message in webhook.messages] == ["[critical] night: no_state"]
