"""The real outside programs that the tests run. Tests only look for them; running this file builds them.

    python3 tests/support/programs.py [NAME ...]

Building needs only the standard library, Go (Jaeger, the Collector) and micromamba (the others).
"""

import hashlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

JAEGER_VERSION = "2.12.0"
JAEGER_PACKAGE = "github.com/jaegertracing/jaeger/cmd/jaeger"
JAEGER_MODULE_VERSION = "v1.75.0"  # Jaeger 2.x is released from the 1.x Go module
COLLECTOR_VERSION = "0.165.0"
WINDOWS_PYTHON = "3.11"  # later ones ask WMI for the platform, which Debian's Wine cannot answer
MANIFEST = Path(__file__).with_name("collector-manifest.yaml")
QUICK_BUILD = "all=-l -dwarf=false"  # without inlining and debug data, Go compiles in two thirds of the time
NODE_PACKAGES = Path(__file__).parents[1] / "fleet" / "node_agent" / "package.json"


def _digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8]


CACHE = Path(os.environ.get("RUNVIGIL_TEST_CACHE") or "~/.cache/runvigil-test").expanduser().absolute()
CACHED = {
    "jaeger": CACHE / "bin" / f"jaeger-{JAEGER_VERSION}",
    "otelcol": CACHE / "bin" / f"otelcol-{COLLECTOR_VERSION}-{_digest(MANIFEST)}",
    "docker-compose": CACHE / "conda" / "docker-compose" / "bin" / "docker-compose",
    "jaeger-ui": CACHE / "jaeger-ui",
    "node": CACHE / "conda" / f"node-{_digest(NODE_PACKAGES)}" / "bin" / "node",
    "windows-python": CACHE / "conda" / f"windows-python-{WINDOWS_PYTHON}" / "python.exe",
}
DEBIAN_PACKAGES = {
    "alertmanager": "prometheus-alertmanager",
    "amtool": "prometheus-alertmanager",
    "chromium": "chromium",
    "pg_ctl": "postgresql",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "redis-server": "redis-server",
    "wine": "wine",
}

# A proxy from the environment must not come between a test and its own servers.
loopback = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def find(name):
    """The program's path (for `jaeger-ui`, a folder), or None."""
    if name in CACHED and CACHED[name].exists():
        return CACHED[name]
    if name in ("jaeger", "otelcol", "jaeger-ui", "node"):  # one on the PATH may be any version, with any parts
        return None
    if name == "pg_ctl":  # Debian keeps it off the PATH
        return max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None) or _on_path(name)
    return _on_path(name) or _on_path(f"prometheus-{name}")


def _on_path(name):
    found = shutil.which(name)
    return Path(found) if found else None


def require(name):
    """The program's path. Without the program the calling test is skipped, or fails when CI is set."""
    import pytest

    if path := find(name):
        return path
    mend = f"python3 tests/support/programs.py {name}" if name in CACHED else f"apt install {DEBIAN_PACKAGES[name]}"
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop(f"{name} is missing; get it with `{mend}`")


def free_ports(count):
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _build_jaeger(work):
    _run(work, "go", "mod", "init", "build")
    _run(work, "go", "get", "-tool", f"{JAEGER_PACKAGE}@{JAEGER_MODULE_VERSION}")
    _run(work, "go", "build", "-trimpath", f"-gcflags={QUICK_BUILD}", "-ldflags=-s -w", "-o", "jaeger", JAEGER_PACKAGE)
    (work / "jaeger").replace(CACHED["jaeger"])


def _build_collector(work):
    builder = f"go.opentelemetry.io/collector/cmd/builder@v{COLLECTOR_VERSION}"
    flags = f"-gcflags={QUICK_BUILD}"  # with -trimpath, the three builds share one compiled standard library
    _run(work, "go", "run", "-trimpath", flags, builder, f"--config={MANIFEST}", f"--gcflags={QUICK_BUILD}")
    (work / "out" / "otelcol").replace(CACHED["otelcol"])


def _install_compose(work):
    _conda_install(work, CACHED["docker-compose"].parents[1], "docker-compose")


def _install_node(work):
    """With the packages of the Node agent, in `agent/` beside `bin/`."""
    prefix = work / "node"
    _conda_install(work, prefix, "nodejs=24")
    (prefix / "agent").mkdir()
    shutil.copy(NODE_PACKAGES, prefix / "agent")
    npm = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
    _run(prefix / "agent", "env", f"PATH={prefix / 'bin'}{os.pathsep}{os.environ['PATH']}", *npm)
    CACHED["node"].parents[2].mkdir(exist_ok=True)
    prefix.replace(CACHED["node"].parents[1])


def _install_windows_python(work):
    _conda_install(work, work / "python", "--platform=win-64", f"python={WINDOWS_PYTHON}")
    CACHED["windows-python"].parents[1].mkdir(exist_ok=True)
    (work / "python").replace(CACHED["windows-python"].parent)


def _save_jaeger_ui(work):
    """A module build of Jaeger has a placeholder for a UI. conda-forge's Jaeger 1.31 serves the real one."""
    _conda_install(work, work / "conda", "jaeger-all-in-one=1.31")
    listeners = [
        "query.http-server.host-port",
        "query.grpc-server.host-port",
        "admin.http.host-port",
        "collector.http-server.host-port",
        "collector.grpc-server.host-port",
        "http-server.host-port",
        "processor.jaeger-binary.server-host-port",
        "processor.jaeger-compact.server-host-port",
        "processor.zipkin-compact.server-host-port",
    ]
    ports = free_ports(len(listeners))
    flags = [f"--{listener}=127.0.0.1:{port}" for listener, port in zip(listeners, ports, strict=True)]
    command = [work / "conda" / "bin" / "jaeger-all-in-one", "--log-level=error", *flags]
    with subprocess.Popen(command, env=os.environ | {"JAEGER_DISABLED": "true"}) as server:
        try:
            _save_site(f"http://127.0.0.1:{ports[0]}", work / "ui")
        finally:
            server.kill()
    (work / "ui").replace(CACHED["jaeger-ui"])


def _save_site(url, folder):
    deadline = time.monotonic() + 60
    while True:
        try:
            index = loopback.open(url, timeout=10).read().decode()
            break
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
    folder.mkdir()
    # The server filled in this placeholder; the Jaeger under test has to find it again.
    index = re.sub(r"JAEGER_VERSION = \{.*?\};", "JAEGER_VERSION = DEFAULT_VERSION;", index)
    (folder / "index.html").write_text(index, encoding="utf-8")
    pending = set(re.findall(r"static/[\w./-]+\.\w+", index))
    while pending:
        name = pending.pop()
        content = loopback.open(f"{url}/{name}", timeout=10).read()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        linked = re.findall(r"static/media/[\w.-]+\.\w+", content.decode(errors="replace"))
        pending.update(link for link in linked if not (folder / link).exists())


def _conda_install(work, prefix, *package):
    _run(work, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", *package)


def _run(folder, *command):
    subprocess.run(command, cwd=folder, check=True)


BUILDS = {
    "docker-compose": ("micromamba", _install_compose),
    "jaeger-ui": ("micromamba", _save_jaeger_ui),
    "node": ("micromamba", _install_node),
    "windows-python": ("micromamba", _install_windows_python),
    "jaeger": ("go", _build_jaeger),
    "otelcol": ("go", _build_collector),
}


def main(names):
    for name in set(names) - BUILDS.keys():
        sys.exit(f"{name} is not built here; the names are {', '.join(BUILDS)}")
    (CACHE / "bin").mkdir(parents=True, exist_ok=True)
    for name in names or BUILDS:
        tool, build = BUILDS[name]
        if not find(name) and shutil.which(tool):
            print(f"{name}: getting it with {tool}", flush=True)
            # Built beside the cache and moved in, so that an interrupted build leaves nothing that looks whole.
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                build(Path(work))
        print(f"{name}: {find(name) or f'missing; install {tool} and run this again'}", flush=True)
    for name, package in DEBIAN_PACKAGES.items():
        if not names and not find(name):
            print(f"{name}: missing; on Debian, apt install {package}")
    return 0 if all(map(find, names)) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
