"""The connection that is kept between requests."""

import pytest

from support.agents import BETWEEN_TURNS, agent, assert_once
from support.certificates import tls_receiver
from support.outboxes import Queue, exporter_to
from support.receiver import Receiver

# Without a journal, the socket is the only descriptor of ours.
INSTALL = "runvigil.install(metrics=False, journal=False)"
SETUPS = [INSTALL, f"own_provider(runvigil.RunExporter); {INSTALL}"]
SEND_ONE = "plain_spans(1); assert runvigil.flush()"
DAEMONIZE = """
    with turns:
        os.closerange(3, 256)
        files = [open(f"data-{number}", "w") for number in range(20)]
    for file in files:
        file.write("mine")
"""


def assert_files_are_whole(folder):
    assert [path.read_text() for path in folder.glob("data-*")] == ["mine"] * 20


def test_one_connection_serves_many_requests(monkeypatch):
    with Receiver(keep_alive=True) as backend:
        assert Queue(1, 1, 1).drain(exporter_to(backend, monkeypatch))
    assert len(backend.client_ports) == 1


@pytest.mark.heavy
@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("setup", SETUPS)
def test_a_file_that_got_our_sockets_number_is_neither_written_to_nor_closed(tmp_path, setup, tls):
    receiver = tls_receiver() if tls else Receiver()
    receiver.keep_alive = True
    program = f"{SEND_ONE}; [file.close() for file in files]"
    with receiver as backend:
        env = backend.env | {"OTEL_EXPORTER_OTLP_CERTIFICATE": "server.crt"}
        agent(BETWEEN_TURNS, setup, SEND_ONE, DAEMONIZE, program, env=env)
    assert_once(backend.spans, 2)
    assert_files_are_whole(tmp_path)


def test_nor_is_one_that_got_a_number_of_grpc_s(tmp_path):
    wait_for_grpc = """
        import psutil
        deadline = time.monotonic() + 30
        while psutil.Process().num_fds() > 4:  # gRPC closes its descriptors from a thread of its own
            assert time.monotonic() < deadline
            time.sleep(0.01)
        time.sleep(0.2)
    """
    program = f"{SEND_ONE}; [file.close() for file in files]"
    with Receiver("grpc") as backend:
        agent(BETWEEN_TURNS, INSTALL, SEND_ONE, wait_for_grpc, DAEMONIZE, program, env=backend.env)
    assert_once(backend.spans, 2)
    assert_files_are_whole(tmp_path)


@pytest.mark.parametrize("setup", SETUPS)
def test_nor_is_it_closed_when_the_provider_shuts_down(tmp_path, setup):
    program = "trace.get_tracer_provider().shutdown(); import gc; gc.collect(); [file.close() for file in files]"
    with Receiver(keep_alive=True) as backend:
        agent(BETWEEN_TURNS, setup, SEND_ONE, DAEMONIZE, program, env=backend.env)
    assert_files_are_whole(tmp_path)


@pytest.mark.parametrize("setup", SETUPS)
def test_a_fork_child_makes_a_connection_of_its_own(setup):
    program = """
        plain_spans(1)
        assert runvigil.flush()
        if os.fork() == 0:
            plain_spans(1)
            os._exit(0 if runvigil.flush() else 1)
        assert os.wait()[1] == 0
        plain_spans(1)
    """
    with Receiver(keep_alive=True) as backend:
        agent(setup, program, env=backend.env)
    assert_once(backend.spans, 3)
    assert len(backend.client_ports) == 2
