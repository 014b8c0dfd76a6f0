"""The pages' shell recipes for export, run as they are written.

Only the backend is ours: `docker` does nothing, and the recipes' address becomes that of a receiver on loopback.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.agents import command
from support.receiver import Answer

ROOT = Path(__file__).parents[1]
ADDRESS = "http://localhost:4318"
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
README_AGENT = re.search(r"^```python\n(.*?)^```", PAGES["README.md"], re.MULTILINE | re.DOTALL)[1]
UNCHANGED_AGENT = """
from opentelemetry import trace

tracer = trace.get_tracer("framework")
with tracer.start_as_current_span("invoke_agent bot", attributes={"gen_ai.operation.name": "invoke_agent"}):
    usage = {"gen_ai.usage.input_tokens": 1200, "gen_ai.usage.output_tokens": 40}
    tracer.start_span("chat", attributes={"gen_ai.request.model": "gpt-4o", **usage}).end()
"""
RECIPES = {
    f"{name}-{number}": block
    for name, text in PAGES.items()
    for number, block in enumerate(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL), 1)
    if "OTEL_" in block or "opentelemetry-instrument" in block
}
ONLY_VARIABLES = [name for name, block in RECIPES.items() if not re.search(r"^runvigil |app\.py", block, re.MULTILINE)]
ZERO_CODE = [name for name, block in RECIPES.items() if "opentelemetry-instrument python app.py" in block]


@pytest.fixture
def shell(backend, tmp_path, openai_server):
    """Runs a script with what a reader has: the installed commands, and none of OpenTelemetry's variables."""
    backend.other_paths = {"/v1/metrics": Answer(200), "/v1/logs": Answer(200)}
    assert [name for name in os.environ if name.startswith("OTEL_")] == []
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(script, app):
        (tmp_path / "app.py").write_text(app, encoding="utf-8")
        assert set(re.findall(r"ENDPOINT=(\S+)", script)) <= {ADDRESS}
        script = "set -e\ndocker() { :; }\n" + script.replace(ADDRESS, backend.url)
        done = subprocess.run(["sh", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")

    return run


def costs_at(backend):
    return [run.attributes.get("runvigil.cost.total_usd") for run in backend.runs]


def test_the_pages_have_each_kind_of_recipe():
    assert any(name.startswith("README.md") for name in ONLY_VARIABLES)
    assert ZERO_CODE
    assert set(RECIPES) - set(ONLY_VARIABLES) - set(ZERO_CODE)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ONLY_VARIABLES)
def test_after_a_recipe_the_readmes_agent_is_exported(shell, backend, name):
    shell(RECIPES[name] + "python app.py", README_AGENT)
    assert costs_at(backend) == [0.0034]


def test_after_the_readmes_recipe_an_agent_with_no_code_change_is_exported(shell, backend):
    (name,) = [name for name in ONLY_VARIABLES if name.startswith("README.md")]
    shell(RECIPES[name] + "opentelemetry-instrument python app.py", UNCHANGED_AGENT)
    assert costs_at(backend) == [0.0034]


@pytest.mark.heavy
@pytest.mark.parametrize("name", ZERO_CODE)
def test_a_recipe_for_no_code_change_bills_the_run_and_exports_it_if_it_names_a_backend(shell, backend, name):
    assert "ENDPOINT=" in RECIPES[name] or "OTEL_TRACES_EXPORTER=none" in RECIPES[name]
    shell(RECIPES[name], UNCHANGED_AGENT)
    assert [run["cost"] for run in json.loads(command("runs", "--json"))] == [0.0034]
    assert costs_at(backend) == ([0.0034] if ADDRESS in RECIPES[name] else [])


@pytest.mark.parametrize("name", sorted(set(RECIPES) - set(ONLY_VARIABLES) - set(ZERO_CODE)))
def test_a_recipe_that_runs_a_command_delivers_runs(shell, backend, name):
    shell(RECIPES[name], README_AGENT)
    assert backend.runs
