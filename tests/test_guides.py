"""The tutorial and the how-to pages, followed block by block in a new environment, with a scripted model.

A block of Python or TOML is saved under the name in its first line, and the shell blocks run in one shell. Only the
ports differ from the page.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.model_server import Answer, ModelServer, UseTool
from support.programs import free_ports

ROOT = Path(__file__).parents[1]
GUIDES = ROOT / "docs" / "guides"
NEW_ENVIRONMENT = "python3 -m venv .venv\n. .venv/bin/activate\n"
WHAT_IT_PRINTS = {
    "tutorial": ["Your order is on its way.", "no order 7", r"acme .*\$0\.0136", r"error +\$0\.0034.*The process died"],
    "framework": ["agent +weather", "tool get_weather", "sunny in Paris"],
    "web-service": [r'"It is sunny in Paris \(scripted\)."', "Your daily limit is spent.", r"acme .*\$0\.000206"],
    "nightly-job": ["Sent: It is sunny", r"gpt-4o-mini\S* +1 ", "nightly: dead", "There are findings."],
    "fleet": [r"shop .*\$0\.0034"],
}


def script_of(page):
    script = "set -e\n"
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language in ("python", "toml"):
            name = re.match(r"# (\S+)\n", block)[1]
            script += f"cat > {name} <<'END_OF_FILE'\n{block}END_OF_FILE\n"
        elif language != "text" and not block.startswith("# This needs a container engine"):
            assert language == "sh"
            script += block
    for port, free_port in zip(("8000", "8787"), free_ports(2), strict=True):
        script = script.replace(port, str(free_port))
    return script


def follow(script, folder, variables):
    """All that it prints. Whatever it has started ends with it."""
    (folder / "runvigil").symlink_to(ROOT)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | variables | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "", "COLUMNS": "120"}
    env |= {name: f"127.0.0.1,{os.environ.get(name, '')}" for name in ("NO_PROXY", "no_proxy")}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(["bash", "-c", script], env=env, stdout=output, stderr=output, start_new_session=True)
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (folder / "output").read_text()
    assert shell.returncode == 0 and "internal fault" not in printed, printed
    return printed


def test_every_guide_is_followed():
    assert sorted(path.stem for path in GUIDES.glob("*.md")) == sorted(WHAT_IT_PRINTS)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("guide", "installer"), [("tutorial", "pip"), *((name, "uv") for name in WHAT_IT_PRINTS)])
def test_a_guide_does_what_it_says(guide, installer, tmp_path):
    script = script_of((GUIDES / f"{guide}.md").read_text(encoding="utf-8"))
    if NEW_ENVIRONMENT not in script:
        script = NEW_ENVIRONMENT + script
    if installer == "uv":
        script = script.replace("python3 -m venv .venv", "uv venv").replace("pip install", "uv pip install")
    steps = [UseTool("get_weather", {"city": "Paris"}), Answer()] if guide == "framework" else [Answer()]
    with ModelServer() as model:
        printed = follow(script, tmp_path, model.account(*steps).variables)
    assert [wanted for wanted in WHAT_IT_PRINTS[guide] if not re.search(wanted, printed)] == [], printed


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_readme_does_what_it_says(tmp_path, openai_server):
    """Its `dev.py test` is given one file. test_recipes.py runs its exports against a backend."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```\w*\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    two_commands, install, example, _needs_a_container_engine = blocks
    (tmp_path / "agent.py").write_text(example)
    script = f"set -e\ngit clone -q runvigil clone\n(cd clone\n{two_commands})\n"
    script += f"{NEW_ENVIRONMENT}{install}python agent.py\nrunvigil runs\n"
    outer = {name: "" for name in os.environ if name.startswith("PYTEST_")}
    printed = follow(script, tmp_path, outer | {"PYTEST_ADDOPTS": "tests/test_text.py"})
    for wanted in (
        "5 runs: 2 ok, 1 error, 1 tool, 1 budget",
        r"\d+ passed",
        r"\$0\.0034.*support-bot|support-bot.*\$0\.0034",
    ):
        assert re.search(wanted, printed), printed
