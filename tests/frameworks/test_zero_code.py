"""`opentelemetry-instrument python app.py`, on programs that do not import runvigil."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.frameworks import EXAMPLES, offline, python_with, reported_runs
from support.model_server import Answer, UseTool

APP = EXAMPLES / "zero_code.py"


@pytest.fixture
def account(server):
    return server.account(UseTool("get_weather", {"city": "Paris"}), Answer("Sunny."))


@pytest.fixture
def instrumented(server, account, backend):
    def run(app=APP, python=sys.executable, **variables):
        assert "import runvigil" not in app.read_text(encoding="utf-8")
        command = [Path(python).with_name("opentelemetry-instrument"), python, app]
        variables = offline(server) | account.variables | backend.env | variables
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert (done.stdout, done.returncode) == ("Sunny.\n", 0), done.stderr
        assert "internal fault" not in done.stderr
        return done.stderr

    return run


@pytest.mark.heavy
@pytest.mark.parametrize("exporter", [{}, pytest.param({"OTEL_TRACES_EXPORTER": "runvigil"}, marks=pytest.mark.slow)])
def test_the_run_arrives_once_with_cost_and_bucket(instrumented, account, backend, exporter):
    assert instrumented(TOKEN_BUDGET="2000", **exporter) == ""
    (run,), (reported,) = backend.runs, reported_runs()
    assert sorted(span.name for span in backend.spans) == [*["anthropic.messages.create"] * 2, "weather"]
    assert run.attributes["runvigil.cost.total_usd"] == reported["cost"] == float(account.total("usd"))
    assert run.attributes["runvigil.failure.bucket"] == reported["kind"] == "budget"


@pytest.mark.slow
def test_with_our_exporter_a_run_outlasts_an_outage(instrumented, account, server, backend):
    backend.stop()
    assert "runvigil flush" in instrumented(OTEL_TRACES_EXPORTER="runvigil")
    backend.start()
    subprocess.run([sys.executable, "-m", "runvigil", "flush"], env=offline(server) | backend.env, check=True)
    assert [run.attributes["runvigil.cost.total_usd"] for run in backend.runs] == [float(account.total("usd"))]


@pytest.mark.slow
def test_with_no_exporter_the_run_is_only_in_the_reports(instrumented, backend):
    assert instrumented(OTEL_TRACES_EXPORTER="none") == ""
    assert ([run["agent"] for run in reported_runs()], backend.spans) == (["weather"], [])


@pytest.mark.slow
def test_a_wrong_setting_is_named_and_the_application_is_traced_as_before(instrumented, backend):
    assert 'TOKEN_BUDGET must be a whole number, got "10k"' in instrumented(TOKEN_BUDGET="10k")
    assert (len(backend.spans), backend.runs) == (3, [])


LANGGRAPH_APP = '''
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

def get_weather(city: str) -> str:
    """The weather now."""
    return "sunny"

agent = create_agent("openai:gpt-4o-mini", [get_weather], name="weather")
print(agent.invoke({"messages": [HumanMessage("Paris?")]})["messages"][-1].text)
'''


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_with_every_installed_instrumentation_at_once_each_call_counts_once(instrumented, account, backend, tmp_path):
    (app := tmp_path / "app.py").write_text(LANGGRAPH_APP)
    instrumented(app, python_with("newest"), OTEL_TRACES_EXPORTER="runvigil")
    assert sum("runvigil.cost.call_usd" in span.attributes for span in backend.spans) >= 4 * len(account.ledger)
    (run,) = reported_runs()
    assert (run["kind"], run["cost"], run["costComplete"]) == ("ok", float(account.total("usd")), True)


STRANDS_APP = '''
from strands import Agent, tool
from strands.models.openai import OpenAIModel

@tool
def get_weather(city: str) -> str:
    """The weather now."""
    raise LookupError(f"no station in {city}")

agent = Agent(OpenAIModel(model_id="gpt-4o-mini"), tools=[get_weather], callback_handler=None)
print(str(agent("Paris?")).strip())
'''


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_strands_gives_its_bill_and_failed_tool_and_on_request_its_content(instrumented, account, tmp_path):
    (app := tmp_path / "app.py").write_text(STRANDS_APP)
    opt_in = "gen_ai_latest_experimental,gen_ai_span_attributes_only"
    instrumented(
        app,
        python_with("agents"),
        OTEL_TRACES_EXPORTER="none",
        OTEL_SEMCONV_STABILITY_OPT_IN=opt_in,
        OTEL_PYTHON_DISABLED_INSTRUMENTATIONS="agno,dspy,google_adk,haystack,litellm,llama_index,openai",
    )
    (run,) = reported_runs()
    assert (run["kind"], run["cost"], run["costComplete"]) == ("tool", float(account.total("usd")), True)
    assert run["finalText"].strip() == "Sunny."
