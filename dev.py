"""Set up what a checkout needs in `.venv`, and run the demo, the tests, the linters or the benchmarks.

python3 dev.py demo
python3 dev.py test [--all] [PYTEST ARGUMENTS]     --all also builds Jaeger and the Collector, and runs every test
python3 dev.py lint
python3 dev.py bench [ARGUMENTS]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
EVERYTHING = ["-e", ".[alerts,auto,postgres,redis,serve]", "--group", "test", "--group", "lint"]


def run(*command: object) -> None:
    path = os.pathsep.join([str(BIN), os.environ.get("PATH", "")])
    if status := subprocess.call([str(part) for part in command], cwd=ROOT, env=os.environ | {"PATH": path}):
        sys.exit(status)


def install(*requirements: str) -> None:
    wanted = (ROOT / "pyproject.toml").read_bytes() + repr(requirements).encode()
    done = VENV / f"installed-{hashlib.sha256(wanted).hexdigest()[:12]}"
    if done.exists():
        return
    print("Setting up .venv", file=sys.stderr)
    if not any(BIN.glob("uv*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        run(BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    run(BIN / "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", VENV, *requirements)
    done.touch()


def main(task: str = "", *arguments: str) -> None:
    if task not in ("demo", "test", "lint", "bench"):
        sys.exit(__doc__)
    install(*(["-e", "."] if task == "demo" else EVERYTHING))
    # The tests start thousands of processes. Under PYTHONDONTWRITEBYTECODE each would compile the package again.
    run(BIN / "python", "-m", "compileall", "-q", "src", "tests/support")
    if task == "demo":
        run(BIN / "runvigil", "demo", *arguments)
    elif task == "bench":
        run(BIN / "python", "benchmarks/overhead.py", *arguments)
    elif task == "lint":
        run(BIN / "ruff", "check")
        run(BIN / "ruff", "format", "--check")
        run(BIN / "mypy")
        run(BIN / "lint-imports")
    elif "--all" in arguments:
        run(BIN / "python", "tests/support/programs.py")
        run(BIN / "pytest", "--numprocesses=2", *(each for each in arguments if each != "--all"))
    else:
        run(BIN / "pytest", "--numprocesses=3", "-m", "not slow and not heavy", *arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is what an older Python meets first
        sys.exit("runvigil needs Python 3.11 or later")
    main(*sys.argv[1:])
