"""The package as strangers get it, and on the other versions that it claims."""

import itertools
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.environments import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

UV = Path(sys.executable).with_name("uv")
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
APP = """
from opentelemetry import trace
tracer = trace.get_tracer("app")
with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
    counts = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    tracer.start_span("chat", attributes={"gen_ai.request.model": "gpt-4o", **counts}).end()
"""


def call(*command, **more):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **more)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


def fresh_environment(folder, *requirements, python=sys.executable):
    call(UV, "venv", "--python", python, folder)
    call(UV, "pip", "install", "--compile-bytecode", "--python", folder, *requirements)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_demo_and_the_zero_code_route_work_outside_the_checkout(tmp_path, backend, source):
    location = f"git+{CHECKOUT.as_uri()}"
    if source != "git":
        call(UV, "build", f"--{source}", "--out-dir", tmp_path / "dist", CHECKOUT)
        (built,) = (tmp_path / "dist").glob("runvigil-*")
        location = built.as_uri()
    if source == "wheel":
        names = {Path(name).name for name in zipfile.ZipFile(built).namelist()}
        assert {"py.typed", "LICENSE", "entry_points.txt"} <= names
    programs = fresh_environment(tmp_path / "env", f"runvigil[auto] @ {location}")

    assert "5 runs: 2 ok, 1 error, 1 tool, 1 budget" in call(programs / "runvigil", "demo")
    quiet = {"OTEL_TRACES_EXPORTER": "runvigil", "OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    call(programs / "opentelemetry-instrument", programs / "python", "-c", APP, env=os.environ | backend.env | quiet)
    assert [run.attributes["runvigil.cost.total_usd"] for run in backend.runs] == [0.00035]
    assert [run["cost"] for run in json.loads(call(programs / "runvigil", "runs", "--json"))] == [0.00035]
    assert "supervise" in call(programs / "runvigil", "--help")


def sdk(version):
    return [f"opentelemetry-{part}=={version}.*" for part in ("api", "sdk", "exporter-otlp")]


def lowest():
    declared = [
        *PROJECT["dependencies"],
        *(each for extra in PROJECT["optional-dependencies"].values() for each in extra),
    ]
    return [requirement.partition(",")[0].replace(">=", "==") for requirement in declared]


def python_of_version(folder, version):
    call(
        "micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge", f"python={version}"
    )
    return folder / "bin" / "python"


CLAIMED_PYTHONS = [each.rpartition(" ")[2] for each in PROJECT["classifiers"] if "Python :: 3." in each]
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
OTHER_PYTHONS = [version for version in CLAIMED_PYTHONS if version != THIS_PYTHON]
# To keep CI short, the runs on older dependencies are also those on the first two other Pythons.
DEPENDENCIES = {"lowest dependencies, with SDK 1.40": lowest(), "SDK 1.44": sdk("1.44"), "newest dependencies": []}
VERSIONS = list(itertools.zip_longest(OTHER_PYTHONS, DEPENDENCIES, fillvalue="newest dependencies"))


@pytest.mark.parametrize(("version", "dependencies"), VERSIONS)
def test_the_everyday_and_heavy_tests_pass_on_other_versions(tmp_path, version, dependencies):
    python = python_of_version(tmp_path / "python", version)
    pins = DEPENDENCIES[dependencies]
    everything = [
        f"runvigil[alerts,auto,postgres,redis,serve] @ {CHECKOUT.as_uri()}",
        "--group",
        f"{CHECKOUT}/pyproject.toml:test",
    ]
    programs = fresh_environment(tmp_path / "env", *everything, *pins, python=python)
    outer = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    leave_out = [f"--ignore={CHECKOUT / 'tests' / 'stack'}", "-m", "not slow", "-p", "no:cacheprovider"]
    call(
        programs / "pytest",
        "-q",
        "--numprocesses=2",
        f"--basetemp={tmp_path / 't'}",
        *leave_out,
        CHECKOUT / "tests",
        env=outer,
    )
