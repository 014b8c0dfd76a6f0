"""Python for Windows, under Wine.

Debian's Wine cannot load pydantic-core, which the price table needs. So the model here has rates of its own.
"""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support.environments import CHECKOUT
from support.inboxes import Webhook
from support.programs import WINDOWS_PYTHON, require
from support.servers import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

AGENT = """
import os, sys, time
import runvigil

runvigil.install(rates={"local": {"input": 1, "output": 2}})

def ask(run):
    with run.model_call("local") as call:
        call.record(usage=runvigil.Usage(input_tokens=1000, output_tokens=500))
"""


class Windows:
    def __init__(self, folder):
        self._command = [require("wine"), require("windows-python")]
        self.variables = {"WINEPREFIX": str(folder / "prefix"), "WINEDEBUG": "-all"}
        self.variables["WINEDLLOVERRIDES"] = "mscoree,mshtml="  # or it would offer to download them
        self.variables["PYTHONPATH"] = f"Z:{folder / 'packages'}"
        self.variables["PYTHONDONTWRITEBYTECODE"] = ""

    def start(self, *arguments, env=None):
        variables = os.environ | self.variables | {"RUNVIGIL_HOME": f"Z:{os.environ['RUNVIGIL_HOME']}"} | (env or {})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*self._command, *arguments]
        return subprocess.Popen(command, env=variables, encoding="cp1252", **pipes)

    def run(self, *arguments, status=0, env=None):
        process = self.start(*arguments, env=env)
        out, err = process.communicate(timeout=180)
        assert process.returncode == status, out + err
        assert "Traceback" not in err, err
        return out or err

    def runvigil(self, *arguments, **options):
        return self.run("-m", "runvigil", *arguments, **options)


def agent(program):
    Path("agent.py").write_text(AGENT + textwrap.dedent(program))
    return "agent.py"


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    windows = Windows(folder)
    platform = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", WINDOWS_PYTHON]
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--quiet", "--target", folder / "packages"]
    subprocess.run([*install, *platform, f"runvigil[alerts] @ {CHECKOUT.as_uri()}"], check=True)
    env = os.environ | windows.variables
    (folder / "prefix").mkdir()
    # A server that stays keeps Wine's own services from holding the pipes of the first program.
    subprocess.run(["wineserver", "--persistent"], env=env, check=True)
    subprocess.run(["wineboot", "--init"], env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    yield windows
    subprocess.run(["wineserver", "--kill"], env=env, check=True)


def test_the_demo_runs_and_its_runs_are_exported(windows, backend):
    assert windows.run("-c", "import sys; print(sys.platform)").strip() == "win32"
    assert "5 runs: 2 ok, 1 error, 1 tool, 1 budget" in windows.runvigil("demo", env=backend.env)
    assert len(backend.runs) == 5


def test_the_watchdog_reports_a_run_that_stalls_and_then_dies_and_sends_it(windows, backend):
    program = """
        with runvigil.run("nightly") as run:
            ask(run)
            print("asked", flush=True)
            sys.stdin.readline()
            os._exit(9)
    """
    Path("runvigil.toml").write_text('watch = { stall_after = "1s", timezone = "Asia/Shanghai" }')
    job = windows.start(agent(program), env=backend.env)
    assert job.stdout.readline() == "asked\n"
    with Webhook() as webhook:
        watchdog = windows.start("-m", "runvigil", "watch", "--interval", "1s", "--alert", webhook.url, env=backend.env)
        try:
            webhook.wait_for(containing="nightly: stalled", timeout=120)
            job.communicate("\n")
            webhook.wait_for(containing="nightly: dead", timeout=120)
            eventually(lambda: backend.runs, 120)
            assert watchdog.poll() is None
        finally:
            watchdog.kill()
            job.kill()
    (run,) = backend.runs
    assert (run.attributes["runvigil.termination"], run.attributes["runvigil.cost.total_usd"]) == ("killed", 0.002)


def test_a_child_of_multiprocessing_records_and_exports_its_run(windows, backend):
    program = """
        def work():
            with runvigil.run("worker") as run:
                ask(run)

        if __name__ == "__main__":
            import multiprocessing
            child = multiprocessing.Process(target=work)
            child.start()
            child.join()
            sys.exit(child.exitcode)
    """
    windows.run(agent(program), env=backend.env)
    assert [run.attributes["runvigil.cost.total_usd"] for run in backend.runs] == [0.002]


def test_a_probe_passes_or_fails_by_its_answer(windows):
    doubles = ["--", f"Z:{require('windows-python')}", "-c", "print(2 * int(input()))"]
    assert "pass" in windows.runvigil("probe", "--input", "2", "--expect", "4", "--slow", "never", *doubles)
    assert "does not match" in windows.runvigil("probe", "--input", "3", "--expect", "4", *doubles, status=1)


def test_a_hung_probe_is_killed_with_its_child(windows):
    child = "import os, time; open('child', 'w').write(str(os.getpid())); time.sleep(600)"
    hangs = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    command = ["--", f"Z:{require('windows-python')}", "-c", hangs]
    assert "timeout" in windows.runvigil("probe", "--expect", "4", "--timeout", "20s", *command, status=1)
    is_alive = "import psutil; print(int(open('child').read()) in psutil.pids())"
    assert windows.run("-c", is_alive).strip() == "False"


def test_the_watchdog_runs_a_probe_of_a_function(windows):
    Path("runvigil.toml").write_text('watch.probes.sum = { function = "builtins:str", input = "5", expect = "4" }')
    (finding,) = json.loads(windows.runvigil("watch", "--once", "--json", status=1))
    assert finding["message"] == 'the answer "5" does not match 4'


def test_a_lambda_is_refused_in_words(windows):
    process = windows.start("-c", "import runvigil; runvigil.probe(lambda q: q, input='4', expect='4')")
    assert "must be defined at the top of a module" in process.communicate()[1]


def test_the_supervisor_refuses_and_runs_nothing(windows):
    assert "Windows" in windows.runvigil("supervise", "--", "cmd", "/c", "echo ran > ran", status=2)
    assert not Path("ran").exists()


def test_the_bill_is_whole_when_files_rotate_and_expire_while_a_report_reads_them(windows, backend):
    program = """
        for number in range(1500):
            with runvigil.run("bot", input="word " * 40, labels={"tenant": "acme"}) as run:
                ask(run)
            if number == 10:
                print("begun", flush=True)
        assert runvigil.flush()
    """
    job = windows.start(agent(program), env=backend.env | {"RUNVIGIL_MAX_SIZE": "4MB"})
    assert job.stdout.readline() == "begun\n"
    while job.poll() is None:
        windows.runvigil("costs")
    assert (job.returncode, job.stderr.read()) == (0, "")
    bill = json.loads(windows.runvigil("costs", "--json", "--limit", "1"))
    assert (bill["runCount"], bill["totals"]["cost"], len(backend.runs)) == (1500, 3, 1500)
    windows.runvigil("forget", "--label", "tenant=acme")
    assert "acme" not in windows.runvigil("costs", "--by", "label:tenant")
