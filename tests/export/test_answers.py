"""A batch leaves the journal only on an answer that an OTLP receiver would give."""

import json
import time
from email.utils import formatdate

import pytest

from runvigil._export import batches
from runvigil._export.http_answers import HttpAnswer, may_follow
from support.agents import agent, assert_once, command, finish, start
from support.outboxes import Queue, exporter_to, numbers_at
from support.receiver import Answer, Receiver, partial_success

INSTALL = "runvigil.install(metrics=False)"
PAGE = Answer(200, b"<!doctype html><html><body>Traces</body></html>", {"Content-Type": "text/html"})


def as_json(document, status=200):
    return Answer(status, json.dumps(document).encode(), {"Content-Type": "application/json"})


def always(answer):
    return lambda spans, headers: answer


DELIVERIES = {
    "202": Answer(202),
    "204": Answer(204),
    "an empty object": as_json({}),
    "an empty partial success": as_json({"partialSuccess": {}}),
    "more than OTLP asks": as_json({"message": "received", "partialSuccess": {"rejectedSpans": 0}}),
    "Langfuse's job": as_json({"name": "otel-ingestion-job", "id": "1"}),
    "a warning": partial_success(0, "this attribute is deprecated"),
}
NO_DELIVERIES = {
    "a page": PAGE,
    "a page that is called protobuf": Answer(200, PAGE.body, {"Content-Type": "application/x-protobuf"}),
    "a huge page": Answer(200, b"<p>" * 2**20),
    "text": Answer(200, b"OK"),
    "text that parses as protobuf": Answer(200, b"hi"),
    "an error in JSON": as_json({"error": "no such project"}),
    "another API's JSON": as_json({"status": "up"}),
    "a JSON list": as_json([]),
    "a partial success of the wrong shape": as_json({"partialSuccess": "yes"}),
    "a login page": Answer(302, headers={"Location": "/login"}),
    "a redirect to nowhere": Answer(308),
    "a redirect that is no URL": Answer(308, headers={"Location": "http://[::1"}),
    "a redirect loop": Answer(307, headers={"Location": "/v1/traces"}),
    "not modified": Answer(304),
    "not found": 404,
    "forbidden": 403,
}


@pytest.mark.parametrize("name", DELIVERIES)
def test_what_real_backends_answer_is_a_delivery(backend, monkeypatch, name):
    backend.refuse = always(DELIVERIES[name])
    exporter = exporter_to(backend, monkeypatch)
    queue = Queue(3)
    assert queue.drain(exporter)
    assert (exporter.sent, queue.rejected, len(backend.headers)) == (3, [], 1)


@pytest.mark.parametrize("name", NO_DELIVERIES)
def test_any_other_answer_keeps_the_spans_until_the_endpoint_is_mended(backend, monkeypatch, name):
    backend.refuse = always(NO_DELIVERIES[name])
    backend.other_paths["/login"] = Answer(200)
    exporter = exporter_to(backend, monkeypatch)
    queue = Queue(3)
    assert not queue.drain(exporter)
    assert (exporter.sent, queue.waiting, queue.aside) == (0, 3, [])
    backend.refuse = always(None)
    assert queue.drain(exporter)
    assert numbers_at(backend) == [0, 1, 2]


@pytest.mark.parametrize("setup", [INSTALL, f"own_provider(runvigil.RunExporter); {INSTALL}"])
def test_a_page_makes_flush_false_and_a_later_flush_delivers(backend, setup):
    backend.refuse = always(PAGE)
    out, err = agent(setup, "plain_spans(3); say(runvigil.flush())", env=backend.env)
    assert out == "False\n"
    assert "a web page" in err
    backend.refuse = always(None)
    command("flush", env=backend.env)
    assert_once(backend.spans, 3)


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirect_within_the_origin_is_followed_with_the_key(backend, monkeypatch, status):
    backend.other_paths["/old"] = Answer(status, headers={"Location": "/v1/traces"})
    exporter = exporter_to(backend, monkeypatch, TRACES_ENDPOINT=f"{backend.url}/old", HEADERS="x-key=abc")
    assert Queue(2).drain(exporter)
    assert (numbers_at(backend), backend.headers[0]["x-key"]) == ([0, 1], "abc")


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_nothing_is_sent_on_to_another_origin(backend, monkeypatch, status):
    with Receiver() as other:
        backend.refuse = always(Answer(status, headers={"Location": f"{other.url}/v1/traces?ticket=hunter2"}))
        exporter = exporter_to(backend, monkeypatch, HEADERS="x-key=abc")
        assert not Queue(2).drain(exporter)
    assert other.client_ports == set()
    assert other.url in exporter.reason
    assert "hunter2" not in exporter.reason


@pytest.mark.parametrize(
    ("url", "location", "followed"),
    [
        ("http://a.test/v1/traces", "https://a.test/v1/traces", True),
        ("http://a.test:4318/v1/traces", "https://A.test:4318/x", True),
        ("https://a.test/v1/traces", "https://a.test:443/x", True),
        ("https://a.test/v1/traces", "http://a.test/v1/traces", False),
        ("https://a.test:4318/v1/traces", "http://a.test:4318/v1/traces", False),
        ("http://a.test:4318/v1/traces", "https://a.test/v1/traces", False),
        ("https://a.test/v1/traces", "https://b.a.test/v1/traces", False),
        ("https://a.test/v1/traces", "https://a.test@b.test/v1/traces", False),
        ("https://a.test/v1/traces", "https://b.test\\@a.test/v1/traces", False),
    ],
)
def test_only_the_same_origin_or_its_https_form_is_followed(url, location, followed):
    answer = HttpAnswer(status=308, body=b"", content_type="", location=location, retry_after="")
    assert may_follow(answer, url) is followed


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        ("http/protobuf", partial_success(2)),
        ("http/protobuf", as_json({"partialSuccess": {"rejectedSpans": "2", "errorMessage": "too old"}})),
        ("grpc", partial_success(2)),
    ],
)
def test_a_partial_success_is_counted_and_logged_and_not_sent_again(monkeypatch, caplog, protocol, answer):
    with Receiver(protocol) as backend:
        backend.refuse = always(answer)
        exporter = exporter_to(backend, monkeypatch)
        queue = Queue(5)
        assert queue.drain(exporter)
    assert (exporter.sent, queue.rejected, len(backend.headers)) == (3, [2], 1)
    assert "too old" in caplog.text


def reject_one(spans, headers):
    return partial_success(1) if spans else None


def test_a_partial_success_makes_flush_false_once_and_is_a_problem_for_doctor(backend):
    backend.refuse = reject_one
    out, _ = agent(INSTALL, "plain_spans(1); say(runvigil.flush(), runvigil.flush())", env=backend.env)
    assert out == "False True\n"
    report = json.loads(command("doctor", "--json", env=backend.env, status=1))
    assert (report["store"]["dropped"], report["store"]["backlog"]) == ({"rejected": 1}, 0)


@pytest.mark.heavy
def test_the_flush_command_reports_a_partial_success(backend):
    backend.refuse = always(401)
    agent(INSTALL, "plain_spans(1)", env=backend.env)
    backend.refuse = reject_one
    assert "Rejected: 1 span" in command("flush", env=backend.env, status=1)
    assert "dropped 1 span" in command("doctor", env=backend.env, status=1)


class Clock:
    """Stands in for the `time` module, so that long pauses take no time."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(batches, "time", clock)
    return clock


@pytest.mark.parametrize(
    ("protocol", "refusal", "retry_after", "seconds"),
    [
        ("http/protobuf", 429, "120", 120),
        ("http/protobuf", 503, "a date", 600),
        ("http/protobuf", 503, "999999999999", batches.MAX_RETRY_AFTER),
        ("grpc", "RESOURCE_EXHAUSTED", "120", 120),
        ("grpc", "UNAVAILABLE", "120", 120),
    ],
)
def test_no_request_goes_out_before_the_backends_pause_is_over(
    monkeypatch, clock, protocol, refusal, retry_after, seconds
):
    with Receiver(protocol) as backend:
        backend.refuse = always(refusal)
        backend.retry_after = retry_after.replace("a date", formatdate(time.time() + seconds, usegmt=True))
        exporter = exporter_to(backend, monkeypatch)
        queue = Queue(2, 2)
        assert not queue.drain(exporter)
        backend.refuse = always(None)
        clock.now = seconds - 60
        assert not queue.drain(exporter)
        assert len(backend.headers) == 1
        clock.now = seconds
        assert queue.drain(exporter)


def test_an_application_that_flushes_all_the_time_tries_early_ever_more_rarely(backend, monkeypatch, clock):
    backend.refuse = always(429)
    backend.retry_after = "600"
    exporter = exporter_to(backend, monkeypatch)
    queue = Queue(1)
    for tenth in range(6000):
        clock.now = tenth / 10
        assert not queue.drain(exporter, flushing=True)
    assert len(backend.headers) == 10


@pytest.mark.heavy
def test_an_agent_that_does_not_flush_heeds_a_long_pause(backend):
    backend.refuse = always(429)
    backend.retry_after = "120"
    process = start(INSTALL, "plain_spans(1); input(); os._exit(0)", env=backend.env)
    backend.wait(lambda: backend.headers)
    time.sleep(4)  # longer than the first backoff
    print(file=process.stdin, flush=True)
    finish(process)
    assert len(backend.headers) == 1


@pytest.mark.parametrize("retry_after", [None, "2", "soon", "-5", "nan"])
def test_a_short_fault_is_waited_out_within_one_pass(backend, monkeypatch, clock, retry_after):
    backend.refuse = lambda spans, headers: 503 if len(backend.headers) <= 2 else None
    backend.retry_after = retry_after
    assert Queue(2).drain(exporter_to(backend, monkeypatch))
    assert numbers_at(backend) == [0, 1]
    assert clock.now > 2
