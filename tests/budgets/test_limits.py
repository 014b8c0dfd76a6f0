"""Budgets over real processes, on each store."""

import csv
import json
import signal
import sqlite3
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from support.agents import agent, command, finish, start
from support.model_server import AnswerTogether, ModelServer

# A call of `ask` costs $0.00035.
PROGRAM = """
    runvigil.install(metrics=False)

    def asks(tenant=None):
        try:
            with runvigil.run("bot", labels={"tenant": tenant}) as run:
                ask(run)
        except runvigil.BudgetExceeded:
            return False
        return True
"""
CALLERS = """
    import threading, requests
    runvigil.install(meter=True, metrics=False)
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "word " * 500}], **OPTIONS}

    def call_until_refused():
        try:
            with runvigil.run("bot", labels={"tenant": "acme"}):
                for _ in range(1000):
                    requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).raise_for_status()
        except runvigil.BudgetExceeded:
            pass

    say("ready")
    sys.stdin.readline()
    threads = [threading.Thread(target=call_until_refused) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
"""


@pytest.fixture
def budget(monkeypatch):
    def set_budget(limit, **more):
        monkeypatch.setenv("RUNVIGIL_BUDGETS", json.dumps({"daily": {"limit": limit, "per": "tenant", **more}}))

    return set_budget


def pots():
    return {pot["key"]: pot for pot in json.loads(command("budgets", "--json"))}


def tell(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@pytest.mark.slow
@pytest.mark.parametrize("has_max_tokens", [True, False])
def test_sixty_four_callers_in_eight_processes_against_one_limit(store, budget, has_max_tokens):
    limit = Decimal("0.06")
    budget(str(limit))
    options = {"max_tokens": 50} if has_max_tokens else {}
    with ModelServer() as server:
        server.socket.listen(128)
        account = server.account(AnswerTogether(requests=1))
        processes = [start(f"OPTIONS = {options}", CALLERS, env=account.variables) for _ in range(8)]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
        for process in processes:
            print(file=process.stdin, flush=True)
        errors = "".join(finish(process)[1] for process in processes)
    assert "unchecked" not in errors
    # With no estimate, each caller may have one call in flight when the limit is reached.
    bound = limit if has_max_tokens else limit + 64 * account.ledger[0].usd
    assert limit * Decimal("0.9") <= account.total("usd") <= bound
    assert (pots()["acme"]["spent"], pots()["acme"]["reserved"]) == (float(account.total("usd")), 0)
    runs = json.loads(command("runs", "--json"))
    assert [run["kind"] for run in runs] == ["budget"] * 64


@pytest.mark.slow
def test_each_value_has_its_own_pot_and_limit_and_the_watchdog_reports_the_full_ones(store, budget, monkeypatch):
    budget(0.0007, limits={"acme": 0.0012})
    out, _ = agent(PROGRAM, 'say(*(sum(asks(tenant) for _ in range(3)) for tenant in ("acme", "globex", None)))')
    assert out.split() == ["3", "2", "2"]
    monkeypatch.delenv("RUNVIGIL_BUDGETS")  # a pot knows its limit
    assert {key: (pot["limit"], pot["spent"]) for key, pot in pots().items()} == {
        "acme": (0.0012, 0.00105),
        "globex": (0.0007, 0.0007),
        None: (0.0007, 0.0007),
    }
    findings = json.loads(command("watch", "--once", "--json", status=1))
    assert sorted((each["kind"], each["severity"], "acme" in each["message"]) for each in findings) == [
        ("budget", "critical", False),
        ("budget", "critical", False),
        ("budget", "warning", True),
    ]
    command("forget", "--label", "tenant=acme")
    assert "acme" not in pots()


def test_an_alerting_budget_stops_nothing_and_counts_each_level_once(budget, backend):
    budget(0.001, action="alert")
    program = """
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        reader = InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([reader]))
        own_provider()
        runvigil.install(metric_labels=["tenant"])
        for _ in range(5):
            with runvigil.run("bot", labels={"tenant": "acme", "user": "u-7"}) as run:
                ask(run)
        say(reader.get_metrics_data().to_json(None))
    """
    out, _ = agent(program, env=backend.env)
    scopes = json.loads(out)["resource_metrics"][0]["scope_metrics"]
    points = {each["name"]: each["data"]["data_points"] for scope in scopes for each in scope["metrics"]}
    events = {each["attributes"]["runvigil.budget.event"]: each["value"] for each in points["runvigil.budget.events"]}
    assert events == {"80%": 1, "limit": 1}
    assert points["runvigil.cost.usd"][0]["attributes"]["runvigil.label.tenant"] == "acme"
    assert "u-7" not in out


def test_a_refusal_that_the_agent_catches_still_puts_the_run_in_the_bucket(budget):
    budget(0)
    program = """
        with runvigil.run("bot") as run:
            try:
                ask(run)
            except runvigil.BudgetExceeded as error:
                say(error)
    """
    assert 'The budget "daily" has spent $0.00 of $0.00' in agent(PROGRAM, program)[0]
    assert json.loads(command("runs", "--json"))[0]["kind"] == "budget"


def test_a_call_that_is_reported_twice_is_charged_once(budget):
    budget(1)
    program = """
        chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", "gen_ai.usage.output_tokens": 10}
        chat |= {"gen_ai.usage.input_tokens": 2000}
        with runvigil.run("bot") as run:
            with run.model_call("gpt-4o") as call:
                call.record(usage={"prompt_tokens": 2000, "completion_tokens": 10})
                stream = trace.get_tracer("app").start_span("chat", attributes=chat)
            stream.set_attribute("gen_ai.usage.cache_read.input_tokens", 1024)
            stream.end()
        say(run.cost.usd)
    """
    out, err = agent(PROGRAM, program)
    assert pots()[None]["spent"] == float(out) == 0.00382
    assert "only with install(meter=True)" in err


@pytest.mark.slow
def test_a_reservation_lasts_while_its_caller_lives_and_expires_once_it_is_killed(store, budget):
    budget(0.0007)
    holding = """
        asks("acme")
        with runvigil.run("bot", labels={"tenant": "acme"}) as run, run.model_call("gpt-4o"):
            say("holding")
            time.sleep(120)
    """
    holder = start(PROGRAM, holding)
    assert holder.stdout.readline() == "holding\n"
    time.sleep(11)  # longer than a lease
    assert agent(PROGRAM, 'say(asks("acme"))')[0] == "False\n"
    holder.kill()
    finish(holder, -signal.SIGKILL)
    deadline = time.monotonic() + 60
    while pots()["acme"]["reserved"] and time.monotonic() < deadline:
        time.sleep(1)
    assert agent(PROGRAM, 'say(asks("acme"))')[0] == "True\n"


def test_the_pot_is_empty_again_at_local_midnight_after_a_day_of_25_hours(budget):
    budget(0.0003, timezone="Europe/Paris")
    program = """
        from datetime import datetime
        for moment in ("2036-10-25T22:00Z", "2036-10-26T22:30Z", "2036-10-26T23:00Z"):
            time.time = datetime.fromisoformat(moment).timestamp
            say(asks())
    """
    assert agent(PROGRAM, program)[0].split() == ["True", "False", "True"]


@pytest.mark.heavy
@pytest.mark.parametrize(("fail", "while_away"), [("open", "True"), ("closed", "False")])
def test_redis_goes_away_and_comes_back(redis_server, budget, fail, while_away):
    budget(0.0007)
    variables = {"RUNVIGIL_BUDGETS_URL": redis_server.url, "RUNVIGIL_BUDGETS_FAIL": fail}
    process = start(PROGRAM, "for line in sys.stdin: say(asks())", env=variables)
    assert tell(process) == "True"
    redis_server.stop()
    assert tell(process) == while_away
    redis_server.start()
    # What passed unchecked has been charged meanwhile.
    assert [tell(process) for _ in range(2)] == [str(fail == "closed"), "False"]
    _, err = finish(process)
    assert err.count("cannot be used") == 1
    assert redis_server.password not in err


def test_a_locked_file_lets_the_call_pass_and_gets_its_charge_later(budget, home):
    budget(1)
    process = start(PROGRAM, "for line in sys.stdin: say(asks())")
    assert tell(process) == "True"
    with closing(sqlite3.connect(home / "budgets" / "budgets.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert tell(process) == "True"
    assert "pass unchecked" in finish(process)[1]
    assert pots()[None]["spent"] == 0.0007


@pytest.mark.heavy
def test_forked_workers_share_the_pot(store, budget):
    budget(0.001)
    program = """
        import multiprocessing
        asks()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            say(*pool.map(asks, [None] * 3), asks())
    """
    assert agent(PROGRAM, program)[0].split() == ["True", "True", "False", "False"]


@pytest.mark.heavy
def test_a_run_whose_first_call_was_refused_is_exported_as_free(store):
    Path("runvigil.toml").write_text('budgets.daily = { limit = 0.0001, per = "tenant" }')
    agent(PROGRAM, 'assert asks("acme") and not asks("acme")')
    rows = list(csv.DictReader(command("export", "--format", "csv").splitlines()))
    assert [(row["bucket"], Decimal(row["cost_usd"]), row["complete"]) for row in rows] == [
        ("ok", Decimal("0.00035"), "yes"),
        ("budget", 0, "yes"),
    ]


@pytest.mark.heavy
@pytest.mark.parametrize(("label", "is_noticed"), [("tenant", False), ("tenat", True)])
def test_the_doctor_notices_a_budget_per_a_label_that_no_call_has(store, label, is_noticed):
    Path("runvigil.toml").write_text(f'budgets.daily = {{ limit = 5, per = "{label}" }}')
    agent(PROGRAM, 'assert asks("acme") and asks()')
    warnings = json.loads(command("doctor", "--json"))["warnings"]
    assert any("share one pot" in warning for warning in warnings) is is_noticed
