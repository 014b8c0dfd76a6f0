"""`runvigil probe` and `runvigil.probe()`, and what they record."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import runvigil

BOT = """
import runvigil

def answer(question):
    runvigil.install()
    with runvigil.run("bot"):
        print("thinking")
        return "4" if question == "2+2" else "no idea"

def is_four(answer):
    return answer == "4"

if __name__ == "__main__":
    print(answer(input()))
"""


@pytest.fixture(autouse=True)
def bot():
    Path("bot.py").write_text(BOT)


@pytest.mark.slow
def test_a_probe_is_recorded_and_its_run_is_marked(command, backend):
    probe = command("probe", "--input", "2+2", "--expect", "4$", "--name", "sum", "--", sys.executable, "bot.py")
    assert (probe.stdout.read().startswith("[ok] sum: pass, right answer in"), probe.wait()) == (True, 0)
    (span,) = [span for span in backend.spans if span.name == "probe sum"]
    assert span.attributes["runvigil.probe.outcome"] == "pass"
    assert span.attributes["runvigil.probe.seconds"] == pytest.approx((span.end - span.start) / 1e9, abs=1e-3)
    assert {run.attributes["runvigil.origin"] for run in backend.runs} == {"probe"}


@pytest.mark.slow
def test_a_failing_probe_alerts_once_and_again_when_it_passes(command, webhook):
    def probed(question, *more):
        words = "--function", "bot:answer", "--check", "bot:is_four", "--json", "--alert", webhook.url
        probe = command("probe", "--input", question, *words, *more)
        return json.load(probe.stdout)["outcome"], probe.wait()

    outcomes = [probed("2+2", "--slow", "1ms"), probed("1+1"), probed("1+1"), probed("2+2")]
    assert outcomes == [("slow", 0), ("wrong", 1), ("wrong", 1), ("pass", 0)]
    assert [message["title"] for message in webhook.messages] == [
        f"[{level}] bot:answer: probe" for level in ("warning", "critical", "cleared")
    ]


def test_a_function_is_probed_from_python_and_only_the_probes_run_is_marked(python, backend):
    program = """
import bot, runvigil
runvigil.install()
with runvigil.run("caller"):
    results = [runvigil.probe(bot.answer, input="2+2", expect=expect) for expect in (bot.is_four, "5")]
print(*(result.outcome for result in results))
"""
    assert python("-c", program).communicate()[0] == "pass wrong\n"
    runs = {run.span_id: (run.name, run.attributes.get("runvigil.origin"), run.parent_id) for run in backend.runs}
    assert sorted(runs.values()) == [("invoke_agent bot", "probe", None)] * 2 + [("invoke_agent caller", None, None)]
    assert [span.failed for span in backend.spans if span.name == "probe answer"] == [False, True]


@pytest.mark.heavy
def test_an_alert_url_in_a_probes_error_is_masked(command, webhook, monkeypatch):
    monkeypatch.setenv("RUNVIGIL_ALERT", webhook.url)
    probe = command("probe", "--expect", "4", "--json", "--", "sh", "-c", 'echo "no $RUNVIGIL_ALERT" >&2; exit 1')
    assert json.load(probe.stdout)["message"] == "the command exited with status 1: no [masked]"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"expect": ""}, "any answer would pass"), ({"expect": "4", "timeout": 0}, "timeout must be longer than zero")],
)
def test_a_probe_that_could_not_tell_right_from_wrong_is_refused(options, complaint):
    with pytest.raises(runvigil.SettingsError, match=complaint):
        runvigil.probe(str, input="2+2", **options)


@pytest.mark.slow
def test_a_probe_alerts_only_after_its_number_of_failures_in_a_row(command, webhook):
    def probed(question):
        words = "--function", "bot:answer", "--expect", "4", "--failures", "2", "--alert", webhook.url
        return command("probe", "--input", question, *words).wait(), len(webhook.messages)

    assert [probed(question) for question in ("1+1", "2+2", "1+1", "1+1")] == [(1, 0), (0, 0), (1, 0), (1, 1)]
    assert webhook.messages[0]["message"].startswith("It has failed 2 times in a row")
    assert "Next: runvigil show " in webhook.messages[0]["message"]


@pytest.mark.slow
def test_a_stored_count_of_failures_is_carried_on(command, webhook, home):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "operations-v2" / "watchdog", home / "watchdog")
    words = "--name", "sum", "--expect", "4", "--failures", "3", "--alert", webhook.url
    assert command("probe", *words, "--", "echo", "5").wait() == 1
    assert webhook.messages[0]["message"].startswith("It has failed 3 times in a row")
