import re
from pathlib import Path

import pytest

from runvigil.cli.demo_agent import loop, model
from support.receiver import Receiver
from support.reports import cli, document, record, screen


def assert_known_figures(done):
    assert (done.returncode, done.stderr) == (0, "")
    assert "scripted model" in done.stdout
    assert "5 runs: 2 ok, 1 error, 1 tool, 1 budget" in done.stdout
    assert len(re.findall(r"run total +48 +30 +24 +\$0.000423 +\$0.000081", done.stdout)) == 2
    assert re.search(r"total +2 runs +96 +60 +48 +\$0.000846 +\$0.000162", done.stdout)


@pytest.mark.heavy
def test_each_demo_shows_its_own_runs_and_real_runs_hide_them(home):
    assert_known_figures(cli(home, "demo"))
    assert_known_figures(again := cli(home, "demo"))
    assert len(document(home, "runs")) == 10

    record(home, 'with runvigil.run("real") as run: ask(run)')
    assert [run["agent"] for run in document(home, "runs")] == ["real"]
    assert document(home, "costs")["totals"]["cost"] == 0.00035
    assert document(home, "failures", "--origin", "demo")["total"] == 10
    assert "--origin demo" in screen(home, "costs", "s-ok")
    assert "a must be a number" in screen(home, "show", re.search(r"runvigil show (\w+)", again.stdout)[1])


def test_the_users_settings_do_not_change_the_figures(home, tmp_path):
    (tmp_path / "runvigil.toml").write_text('[rates]\n"scripted-model" = { input = 90, output = 90 }\n')
    settings = {"TOKEN_BUDGET": "10", "RUNVIGIL_COST_BUDGET": "0.0001", "RUNVIGIL_ENFORCE_BUDGET": "true"}
    settings |= {"INPUT_PRICE_PER_M": "50", "RUNVIGIL_JOURNAL": "off", "OTEL_TRACES_SAMPLER": "always_off"}
    assert_known_figures(cli(home, "demo", **settings))
    assert not home.exists()


def test_with_an_endpoint_it_exports_and_says_where_to_look(home):
    with Receiver() as backend:
        assert_known_figures(done := cli(home, "demo", **backend.env))
        assert len(backend.runs) == 5
    assert f"Sent to {backend.url}" in done.stdout
    assert "/search?service=runvigil-demo" in done.stdout


def test_the_loop_and_the_model_know_nothing_of_runvigil():
    for module in (loop, model):
        assert "runvigil" not in Path(module.__file__).read_text()
    assert loop.answer("What is x plus 2?", model.complete, loop.TOOLS) == "I could not add those."
