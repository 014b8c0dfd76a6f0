import json
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.programs import free_ports
from support.reports import VARIED, cli, document, get, ingest_five_runs, invoke, record, screen, serving
from support.servers import Jaeger


@pytest.fixture
def jaeger(tmp_path):
    with Jaeger(tmp_path / "jaeger") as server:
        yield server


@contextmanager
def answering(status, body, searches=None):
    """A server that is not Jaeger. Yields its address, and the headers that it was sent.

    Given a list of `searches`, it adds to that the query of each, and finds nothing.
    """
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers)
            if searches is not None and "/traces?" in self.path:
                searches.append(dict(parse_qsl(urlsplit(self.path).query)))
                self.send_error(404)
                return
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


@pytest.mark.heavy
def test_every_report_is_the_same_out_of_jaeger_as_out_of_the_store(jaeger, home, tmp_path):
    nowhere, source = tmp_path / "nowhere", ("--jaeger", jaeger.url)
    assert "has no runs yet" in screen(nowhere, "runs", *source)
    ingest_five_runs(home, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_url)
    record(home, VARIED, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_url, OTEL_SERVICE_NAME="another service")

    assert document(nowhere, "costs", "s-ok", *source)["totals"]["cost"] == 0.000846
    for report in (["runs"], ["costs", "--by", "model"], ["costs", "nested"], ["failures"], ["runs", "--since", "1h"]):
        assert document(nowhere, *report, *source) == document(home, *report)
    whole = [json.loads(line) for line in screen(home, "export").splitlines()]
    assert [json.loads(line) for line in screen(nowhere, "export", *source).splitlines()] == whole
    assert len(whole) == 17
    link = f"{jaeger.url}/trace/{whole[0]['traceId']}?uiFind={whole[0]['id']}"
    assert link in screen(nowhere, "show", whole[0]["id"], "--jaeger", f"{jaeger.url}/search?service=x")
    with serving(nowhere, *source) as port:
        assert get(port, "/costs/s-ok")[1] == document(home, "costs", "s-ok")
        assert get(port, "/failures")[1] == document(home, "failures")
    assert not nowhere.exists()


@pytest.mark.slow
def test_more_traces_than_jaeger_gives_at_once_are_all_read_even_at_one_instant(jaeger, home, tmp_path):
    years_ago = int(time.time()) - 3 * 365 * 86400
    times = [years_ago + number for number in range(230)] + [years_ago + 100.5] * 130
    events = [{"type": "done", "sessionId": "s", "ts": ts, "usage": {"inputTokens": 1000}} for ts in times]
    (stream := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    assert "Sent to" in cli(home, "ingest", stream, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_url).stdout
    bill = document(home, "costs", "--jaeger", jaeger.url)
    assert (bill["runCount"], bill["totals"]["cost"]) == (360, 1.08)


@pytest.mark.parametrize(
    ("since", "days", "is_shortened", "lacks_what_was_asked"),
    [
        ([], 5 * 365, True, False),
        (["--since=1970-01-02"], 5 * 365, True, True),
        (["--since=200d"], 200, False, False),
    ],
)
def test_jaeger_is_asked_for_short_windows_that_leave_no_gap(home, since, days, is_shortened, lacks_what_was_asked):
    searches = []
    with answering(200, b'{"services": ["shop"]}', searches) as (address, _):
        result = invoke(home, "costs", "--json", *since, "--jaeger", f"http://{address}")
    assert ("the last 5 years only" in result.stderr) == is_shortened
    assert (json.loads(result.stdout)["lostUntil"] is not None) == lacks_what_was_asked

    starts = sorted(datetime.fromisoformat(search["query.startTimeMin"]) for search in searches)
    ends = sorted(datetime.fromisoformat(search["query.startTimeMax"]) for search in searches)
    assert (datetime.now(UTC) - starts[0]).days == days
    assert starts[1:] == ends[:-1]
    assert ends[-1] > datetime.now(UTC)
    assert max(end - start for start, end in zip(starts, ends, strict=True)) <= timedelta(days=90)
    assert {(search["query.serviceName"], search["query.searchDepth"]) for search in searches} == {("shop", "100")}


def test_a_jaeger_that_is_down_is_an_error_that_keeps_the_password_to_itself(home):
    result = invoke(home, "runs", "--jaeger", f"http://me:hunter2@127.0.0.1:{free_ports(1)[0]}")
    assert result.exit_code == 2
    assert "check that it is running" in result.stderr and "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (200, b"<html>a login page</html>", "does not answer as Jaeger"),
        (200, b'{"status": "fine"}', "does not answer as Jaeger"),
        (404, b"", "has no /api/v3"),
        (401, b"who are you", "user:password@"),
        (500, b"storage is down", "storage is down"),
    ],
)
def test_another_answer_is_never_taken_for_no_runs(home, status, body, said):
    with answering(status, body) as (address, heard):
        result = invoke(home, "failures", "--jaeger", f"http://me:p%40ss@{address}")
    assert result.exit_code == 2
    assert said in result.stderr
    assert heard[0]["Authorization"] == "Basic bWU6cEBzcw=="
