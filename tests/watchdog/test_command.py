"""`runvigil watch` as a process, over real agents."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from support.pids import alive
from support.servers import eventually

PRELUDE = """
import contextlib, os, sys, time, runvigil
from opentelemetry import trace
runvigil.install()

def paid(run, model="gpt-4o"):
    with run.model_call(model, provider="openai") as call:
        call.record(usage={"prompt_tokens": 1000, "completion_tokens": 200})

def pause():
    print("paused", flush=True)
    sys.stdin.readline()
"""


@pytest.fixture
def agent(python):
    """Run the source until it pauses or ends."""

    def start(source):
        process = python("-c", PRELUDE + source)
        assert process.stdout.readline() or process.wait() == 0
        return process

    return start


@pytest.fixture
def once(command):
    def check(*words):
        process = command("watch", "--once", "--json", *words)
        output, check.said = process.communicate()
        found = json.loads(output)
        assert process.returncode == bool(found), check.said
        return found

    return check


def go_on(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline()


def kinds(found):
    return [(finding["agent"], finding["kind"]) for finding in found]


def titles(webhook):
    return [message["title"] for message in webhook.messages]


@pytest.mark.slow
def test_a_stall_is_alerted_when_it_begins_and_when_it_clears_whoever_else_looks(agent, once, webhook):
    stuck = agent("""
with runvigil.run("night") as run:
    runvigil.heartbeat("page 3")
    pause()
pause()
""")
    strict = "--stall-after", "1ms", "--alert", webhook.url
    (finding,) = once(*strict)
    assert 'since its last step, "page 3"' in finding["message"]
    assert once("--alert", webhook.url) == []
    assert kinds(once(*strict)) == [("night", "stalled")]
    assert titles(webhook) == ["[critical] night: stalled"]
    go_on(stuck)
    assert once(*strict) == []
    assert titles(webhook) == ["[critical] night: stalled", "[cleared] night: stalled"]


def test_a_sub_run_that_came_and_went_in_another_process_was_progress_unless_it_failed(agent, once):
    agent("""
with runvigil.run("parent") as run:
    open("parent", "w").write(f"00-{run.trace_id}-{run.id}-01")
    pause()
""")
    agent("""
from opentelemetry import context, propagate
parent = open("parent").read()
context.attach(propagate.extract({"traceparent": parent}))
with runvigil.run("worker"):
    pass
with runvigil.run("fails") as run:
    run.stop("timeout")
context.attach(propagate.extract({"traceparent": f"{parent[:35]}-{'1' * 16}-01"}))
with runvigil.run("cousin"):
    pass
""")
    (finding,) = once("--stall-after", "1ms", "--buckets", "none")
    assert 'since its last step, "run worker ended"' in finding["message"]


@pytest.mark.heavy
def test_an_alert_url_is_in_no_span_though_the_sdk_is_asked_to_describe_the_process(
    once, backend, webhook, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS", "os, process")
    rules = "--schedule", "night=1ms", "--grace", "0", "--alert", webhook.url
    assert kinds(once(*rules) + once(*rules)) == [("night", "missed")]
    (span,) = backend.spans
    assert "os.type" in span.resource
    assert webhook.secret not in str(span.resource)


def test_a_running_watchdog_reports_a_stall_then_a_death_and_recovers_the_run(agent, command, backend):
    watchdog = command("watch", "--json", "--interval", "0.1s", "--stall-after", "night=0.5s")
    stuck = agent("""
with runvigil.run("night") as run:
    paid(run)
    with run.tool_call("push"):
        pause()
""")
    changes = map(json.loads, watchdog.stdout)
    stall = next(change for change in changes if 'in the tool call "push"' in change["message"])
    stuck.kill()
    cleared, dead = next(changes), next(changes)
    assert [(each["kind"], each["state"], each["runId"]) for each in (cleared, dead)] == [
        ("stalled", "cleared", stall["runId"]),
        ("dead", "began", stall["runId"]),
    ]
    assert dead["message"].endswith('during the tool call "push". It cost $0.0045.')
    run = backend.wait(lambda: backend.runs)[0]
    assert (run.span_id, run.attributes["runvigil.cost.total_usd"]) == (dead["runId"], 0.0045)
    watchdog.send_signal(signal.SIGTERM)
    assert (watchdog.stdout.read(), watchdog.wait()) == ("", 0)
    assert [span.failed for span in backend.spans if span.name == "finding dead"] == [True]


def test_a_run_that_dies_in_the_middle_of_a_check_has_its_stall_cleared_first(agent, command, python, backend):
    """A "cleared" after the "dead" would read as if the run had recovered."""
    stuck = agent("with runvigil.run('night'): pause()")
    pauses_after_a_stall = """
import runpy, sys
from runvigil._watchdog.checks import Checks
check_open_runs = Checks._check_open_runs

def check_and_pause(checks, now):
    found = check_open_runs(checks, now)
    if found:
        sys.stdin.readline()
    return found

Checks._check_open_runs = check_and_pause
runpy.run_module("runvigil", run_name="__main__")
"""
    watchdog = python("-c", pauses_after_a_stall, "watch", "--json", "--interval", "0.1s", "--stall-after", "0.2s")
    changes = ((change["kind"], change["state"]) for change in map(json.loads, watchdog.stdout))
    assert next(changes) == ("stalled", "began")
    stuck.kill()
    stuck.wait()
    command("flush").wait()  # it recovers the run
    print(file=watchdog.stdin, flush=True)
    assert [next(changes), next(changes)] == [("stalled", "cleared"), ("dead", "began")]


@pytest.mark.slow
def test_a_death_is_reported_once_even_if_another_process_recovered_it(agent, once, backend):
    assert once() == []
    victim = agent("with runvigil.run('night'): pause()")
    victim.kill()
    victim.wait()
    agent("runvigil.flush()")
    assert len(backend.runs) == 1
    assert kinds(once()) == [("night", "dead")]
    assert once() == []


@pytest.mark.slow
def test_a_dead_run_goes_to_its_own_backend_though_the_watchdog_has_none(agent, once, backend, monkeypatch):
    victim = agent("with runvigil.run('night'): pause()")
    victim.kill()
    victim.wait()
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    assert kinds(once("--buckets", "none")) == [("night", "dead")]
    assert [run.attributes["runvigil.termination"] for run in backend.runs] == ["killed"]


def test_failed_runs_and_spending_are_reported_by_each_agents_rules(agent, once):
    agent("""
with contextlib.suppress(OSError), runvigil.run("crashes"):
    raise OSError("no route")
for name in ("strict", "lax"):
    with runvigil.run(name) as run:
        paid(run)
        with run.tool_call("search") as call:
            call.fail("refused")
with runvigil.run("loops") as run:
    for _ in range(3):
        with run.tool_call("search", "same") as call:
            call.record("same")
with runvigil.run("still open") as run:
    paid(run)
    paid(run, "a-model-with-no-price")
    runvigil.install(origin="demo")
    with contextlib.suppress(OSError), runvigil.run("demo") as demo:
        pause()
""")
    Path("runvigil.toml").write_text("""
[watch]
warnings = ["loop"]
daily_limit = 0.01
agents.strict = { buckets = ["tool"], daily_limit = 0.004 }
agents.lax = { daily_limit = 0.0045 }
""")
    found = once("--timezone", f"Etc/GMT{time.gmtime().tm_hour - 12:+d}")  # where it is about noon
    assert [(finding["agent"], finding["kind"], finding["severity"]) for finding in found] == [
        ("crashes", "failed", "critical"),
        ("strict", "failed", "warning"),
        ("loops", "failed", "warning"),
        ("all agents", "spending", "critical"),
        ("strict", "spending", "critical"),
    ]
    assert "no route" in found[0]["message"]
    assert found[3]["message"].endswith("is at least $0.0135, over the daily limit of $0.01.")
    assert "no known cost" in once.said


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["demo", "probe"])
def test_marked_runs_neither_raise_a_finding_nor_meet_a_schedule(agent, once, origin):
    marked = agent(f"""
runvigil.install(origin="{origin}")
with runvigil.run("night"):
    pass
with runvigil.run("night"):
    pause()
""")
    rules = "--stall-after", "1ms", "--schedule", "night=1ms", "--grace", "0"
    assert once(*rules) == []
    marked.kill()
    marked.wait()
    (finding,) = once(*rules)
    assert "There has been none" in finding["message"]


@pytest.mark.slow
def test_a_schedule_is_missed_by_an_agent_that_never_ran_until_a_run_succeeds(agent, once, home):
    soon, hourly = (("--schedule", f"night={every}", "--grace", "0", "--buckets", "none") for every in ("1ms", "1h"))
    assert once(*soon) == []
    agent("with runvigil.run('night') as run: run.stop('timeout')")
    assert "There has been none" in once(*soon)[0]["message"]
    agent("with runvigil.run('night'): pass")
    assert once(*hourly) == []
    shutil.rmtree(home / "history")  # as retention does
    assert "The last one ended at" in once(*soon)[0]["message"]


def test_version_1_state_is_carried_on_and_the_monitor_is_pinged(once, home, webhook):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "operations-v1" / "watchdog", home / "watchdog")
    ping = f"http://127.0.0.1:{webhook.port}/ping"
    (finding,) = once("--schedule", "night=0 2 * * *", "--timezone", "Asia/Shanghai", "--ping", ping)
    assert finding["message"] == (
        "A successful run was due at 2025-01-02 02:00:00 CST (0 2 * * *, with a grace of 10m). "
        "The last one ended at 2025-01-01 08:00:00 CST."
    )
    assert webhook.messages == ["/ping"]


@pytest.mark.slow
def test_a_refused_ping_is_told_without_its_url(once, webhook, monkeypatch):
    webhook.status = 500
    monkeypatch.setenv("RUNVIGIL_PING", f"http://127.0.0.1:{webhook.port}/{webhook.secret}")
    assert once() == []
    assert "HTTP 500" in once.said
    assert webhook.secret not in once.said


@pytest.mark.slow
def test_a_watchdog_that_cannot_read_says_so_and_does_not_ping(agent, command, home, webhook):
    agent("with runvigil.run('night'): pass")
    (home / "bill").touch()
    check = command("watch", "--once", "--ping", f"http://127.0.0.1:{webhook.port}/ping")
    assert (check.stdout.read().startswith("[critical] watchdog: unreadable."), check.wait()) == (True, 2)
    assert webhook.messages == []


@pytest.mark.slow
def test_a_hung_probe_holds_up_nothing_and_ends_with_the_watchdog(agent, command):
    Path("runvigil.toml").write_text("""
[watch.probes]
hung = { command = ["sh", "-c", "echo $$ >> hung; exec sleep 120"], expect = "4", timeout = "2m", every = "0.1s" }
sum = { command = ["cat", "answer"], expect = "4", every = "0.1s" }
""")
    Path("answer").write_text("5")
    watchdog = command("watch", "--interval", "0.1s")
    assert '[critical] sum: probe. the answer "5" does not match 4' in watchdog.stdout.readline()
    Path("draft").write_text("4")
    Path("draft").replace("answer")
    assert "[cleared] sum: probe" in watchdog.stdout.readline()
    eventually(lambda: Path("hung").exists() and Path("hung").read_text())
    agent("with runvigil.run('night'): pause()").kill()
    assert "[critical] night: dead" in watchdog.stdout.readline()
    watchdog.terminate()
    assert watchdog.wait() == 0
    (pid,) = Path("hung").read_text().split()
    assert not alive(int(pid))


@pytest.mark.slow
def test_a_check_from_cron_runs_only_the_probes_that_are_due_and_still_reports_the_others(once):
    Path("runvigil.toml").write_text(
        'watch.probes.sum = { command = ["tee", "-a", "asked"], input = "q", expect = "4" }'
    )
    assert kinds(once()) == kinds(once()) == [("sum", "probe")]
    assert Path("asked").read_text() == "q\n"


@pytest.mark.slow
def test_a_loop_in_a_sub_run_alerts_while_it_runs_and_not_again_at_the_end(agent, once, webhook):
    looping = agent("""
with runvigil.run("boss") as boss, runvigil.run("helper") as run:
    paid(run)
    for _ in range(3):
        with run.tool_call("search", "same") as call:
            call.record("same")
    pause()
pause()
""")
    rules = "--warnings", "loop", "--alert", webhook.url
    (finding,) = once(*rules)
    assert (finding["agent"], finding["kind"], finding["cost"]) == ("boss", "suspicious", 0.0045)
    assert 'It went in a loop: "search"' in finding["message"]
    assert finding["next"] == f"runvigil show {finding['runId']}"
    go_on(looping)
    assert kinds(once(*rules)) == [("boss", "failed")]
    assert titles(webhook) == ["[warning] boss: suspicious"]


@pytest.mark.slow
def test_missed_on_chooses_the_warnings_that_meet_no_schedule(agent, once):
    agent("with runvigil.run('-a b') as run: run.finish('')")
    rules = "--schedule=-a b=1ms", "--grace", "0"
    assert "The last one ended at" in once(*rules, "--warnings", "all", "--missed-on", "none")[-1]["message"]
    assert once(*rules)[0]["next"] == "runvigil runs '--agent=-a b'"
    assert "does not count" in once(*rules, "--missed-on", "empty_answer")[0]["message"]


@pytest.mark.slow
def test_a_full_budget_names_who_spent_most(agent, once, monkeypatch):
    monkeypatch.setenv("RUNVIGIL_BUDGETS", '{"team": {"limit": 0.01, "period": "month", "action": "alert"}}')
    agent("""
for name in ("small", "big", "big"):
    with runvigil.run(name) as run:
        paid(run)
""")
    (finding,) = once()
    assert 'Most was spent by "big" ($0.009), then "small" ($0.0045).' in finding["message"]
