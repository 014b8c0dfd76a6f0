"""`serve --receive` as senders meet it."""

import copy
import gzip
import json
import random
import signal
import zlib

import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status

from runvigil._config import Settings
from runvigil._export.wire import encode_request
from runvigil._fleet.batches import Importer
from runvigil._journal.format import ResourceAndScope, encode
from runvigil._journal.packing import pack
from runvigil._model.span import SpanRecord
from runvigil._otlp import json as otlp_json
from runvigil._otlp import protobuf
from runvigil._otlp.received import MalformedError
from support.fleet import CALL_USD, Store, Trace, request_of, verdict
from support.postgres_server import PostgresServer, sql
from support.reports import VARIED, document, get, invoke, record, screen
from support.servers import eventually

PROTOBUF = {"Content_Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("shared"))
    with store.receiver() as receiver:
        yield receiver


def one_run(name="support"):
    trace = Trace()
    root = trace.agent(name)
    return [trace.chat(root), root]


def as_protobuf(*spans):
    """Through our own encoder, which other tests hold to the SDK's."""
    records = otlp_json.read_document(request_of(*spans)).spans
    queued = [pack(encode(ResourceAndScope(each.resource)), SpanRecord(*_fields(each))) for each in records]
    return encode_request(queued)


def _fields(record):
    return [getattr(record, name) for name in SpanRecord.__struct_fields__]


@pytest.mark.heavy
def test_every_report_is_the_same_out_of_the_store_as_out_of_the_agent_s_home(store, home):
    with store.receiver() as receiver:
        record(home, VARIED, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url, RUNVIGIL_LABELS="tenant=acme")
        assert get(receiver.port, "/costs/nested")[1] == document(home, "costs", "nested")
    reports = ["runs", "runs --since 1h --agent bot --min-cost 0.0005 --bucket ok", "failures", "failures --since 1h"]
    reports += ["costs --until 2099-01-01", "costs --label tenant=acme", "compare agent=bot agent=shop", "show"]
    reports += [f"costs --by {by}" for by in ("model", "agent", "session", "day", "month", "service", "label:tenant")]
    reports += ["costs --by day --by label:none --by model", "costs --by month --by label:tenant --since 1d"]
    for report in reports:
        assert store.document(*report.split()) == document(home, *report.split()), report
    for report in ("export", "export --format csv", "failures", "costs"):
        assert store.screen(*report.split()) == screen(home, *report.split()), report


@pytest.mark.slow
def test_a_run_is_added_up_with_no_report_being_asked_for_and_is_killed_after_the_silence(store):
    call, root = one_run()
    with store.receiver("--lost-after", "3s") as receiver:
        receiver.send(call)
        assert eventually(lambda: store.sql("SELECT termination FROM runs")) == [(None,)]
        eventually(lambda: store.sql("SELECT termination FROM runs") == [("killed",)])
        receiver.send(call)
        assert [run["termination"] for run in store.runs()] == ["killed"]
        receiver.send(root)
        eventually(lambda: store.sql("SELECT termination, gaps FROM runs") == [("success", 0)])


@pytest.mark.heavy
def test_what_was_acknowledged_is_there_after_the_receiver_is_killed(store):
    with store.receiver() as receiver:
        receiver.send(*one_run())
        receiver.stop(signal.SIGKILL)
    assert [verdict(run) for run in store.runs()] == [("support", "ok", CALL_USD, True)]


@pytest.mark.heavy
def test_an_agent_that_shares_the_receiver_s_home_counts_once_beneath_a_foreign_caller(tmp_path):
    store = Store(tmp_path)
    trace = Trace()
    root = trace.agent()
    client = trace.span("POST", root, kind=3)
    program = f"""
    from opentelemetry import context, propagate
    context.attach(propagate.extract({{"traceparent": "00-{trace.id}-{client["spanId"]}-01"}}))
    with runvigil.run("writer") as run:
        ask(run)
    """
    with store.receiver() as receiver:
        record(store.home, program, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url)
        assert [verdict(run) for run in store.runs()] == [("writer", "ok", CALL_USD, True)]
        receiver.send(client, root)
        for calls in (1, 2):
            receiver.send(trace.chat(root, start=calls * 3, end=calls * 3 + 1))
            assert [verdict(run) for run in store.runs()] == [("support", "ok", round((calls + 1) * CALL_USD, 9), True)]
        assert store.document("costs", "--by", "model")["groups"][0]["calls"] == 3


@pytest.mark.parametrize("encoding", ["json", "protobuf"])
@pytest.mark.parametrize("transfer", ["plain", "chunked", "gzip", "deflate"])
def test_each_encoding_is_taken(shared, encoding, transfer):
    spans = one_run(f"{encoding} {transfer}")
    body = as_protobuf(*spans) if encoding == "protobuf" else json.dumps(request_of(*spans)).encode()
    headers = dict(PROTOBUF) if encoding == "protobuf" else {"Content_Type": "application/json; charset=utf-8"}
    if transfer == "chunked":
        body = iter([body[:50], body[50:]])
    elif transfer != "plain":
        body = {"gzip": gzip, "deflate": zlib}[transfer].compress(body)
        headers["Content_Encoding"] = transfer
    assert shared.post(body, **headers)[:2] == (200, b"" if encoding == "protobuf" else b"{}")
    assert [run["cost"] for run in shared.store.runs("--agent", f"{encoding} {transfer}")] == [CALL_USD]


@pytest.mark.parametrize(
    ("status", "body", "options"),
    [
        (400, b"{not json", {}),
        (400, b"[]", {}),
        (400, b'{"spans": []}', {}),
        (400, b'{"resourceSpans": 5}', {}),
        (400, b"[" * 100_000, {}),
        (400, b"\xff\xff\xff", PROTOBUF),
        (400, b"{}", {"Content_Encoding": "gzip"}),
        (400, gzip.compress(b"{}")[:-4], {"Content_Encoding": "gzip"}),
        (404, b"", PROTOBUF | {"path": "/v1/metrics"}),
        (405, None, {"method": "GET"}),
        (413, None, {"Content_Length": str(10**10)}),
        (413, gzip.compress(bytes(21 * 2**20)) * 200, PROTOBUF | {"Content_Encoding": "gzip"}),
        (415, b"{}", {"Content_Type": "text/plain"}),
        (415, b"{}", {"Content_Encoding": "br"}),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_wrong_request_gets_otlp_s_answer(shared, status, body, options):
    answered, answer, headers = shared.post(body, **options)
    is_protobuf = "protobuf" in headers["Content-Type"]
    message = Status.FromString(answer).message if is_protobuf else json.loads(answer)["message"]
    assert (answered, bool(message)) == (status, True)
    assert is_protobuf == (PROTOBUF.items() <= options.items())


def test_one_bad_span_costs_only_itself(shared):
    bad = [one_run()[0] | change for change in ({"spanId": "xyz"}, {"startTimeUnixNano": "soon"}, {"attributes": 7})]
    status, answer, _ = shared.post(json.dumps(request_of(*bad, *one_run("beside bad spans"))))
    assert (status, json.loads(answer)["partialSuccess"]["rejectedSpans"]) == (200, "3")
    assert [run["cost"] for run in shared.store.runs("--agent", "beside bad spans")] == [CALL_USD]


def test_a_log_record_that_is_no_heartbeat_is_not_reported_as_kept(shared):
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "hello"}}]}]}]}
    assert json.loads(shared.post(json.dumps(logs), "/v1/logs")[1])["partialSuccess"]["rejectedLogRecords"] == "1"


def test_a_sender_s_token_sends_and_cannot_read(tmp_path):
    with Store(tmp_path).receiver(RUNVIGIL_RECEIVE_TOKEN="send", RUNVIGIL_SERVE_TOKEN="read") as receiver:
        tokens = [f"Bearer {token}" for token in ("wrong", "send", "read")]
        assert [receiver.post("{}", Authorization=token, Host="receiver")[0] for token in tokens] == [401, 200, 200]
        assert [get(receiver.port, "/traces", Authorization=token)[0] for token in tokens] == [401, 403, 200]
        assert get(receiver.port, "/traces/ab/scores", "POST", Authorization="Bearer send")[0] == 403


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--receive --host 192.0.2.1", "needs a token"),
        ("--receive --token same --receive-token same", "the two tokens are the same"),
        ("--lost-after 1m", "needs --receive"),
        ("--store mysql://me:hunter2@127.0.0.1/db", "must be a URL such as postgresql://"),
    ],
)
def test_a_wrong_start_is_refused(home, arguments, said):
    result = invoke(home, "serve", *arguments.split())
    assert (result.exit_code, said in result.stderr, "hunter2" in result.stderr) == (2, True, False)


@pytest.mark.heavy
def test_a_store_that_is_away_is_a_503_until_it_is_back(tmp_path):
    with PostgresServer() as server:
        store = Store(tmp_path, server.new_database())
        with store.receiver() as receiver:
            server.stop()
            spans = one_run()
            status, answer, headers = receiver.post(json.dumps(request_of(*spans)))
            assert (status, headers["Retry-After"], get(receiver.port, "/healthz")[0]) == (503, "1", 503)
            report = store.invoke("costs")
            assert (report.exit_code, "cannot be used" in report.stderr) == (2, True)
            server.start()
            receiver.send(*spans)
        assert len(store.runs()) == 1
        assert server.password not in answer.decode() + report.stderr + receiver.log


def test_a_later_format_is_refused_and_a_user_who_may_only_read_gets_reports(postgres, tmp_path):
    store = Store(tmp_path, postgres.new_database())
    store.ingest(*one_run())
    store.sql(f"CREATE USER reader PASSWORD '{postgres.password}' IN ROLE pg_read_all_data")
    reader = Store(tmp_path, store.url.replace("//runvigil:", "//reader:"))
    assert len(reader.runs()) == 1
    store.sql("UPDATE traces SET due = 1")
    assert "1 received trace must wait for a receiver" in reader.invoke("runs").stderr
    sql(store.url, "UPDATE format_version SET version = 99")
    assert "upgrade runvigil" in store.invoke("runs").stderr


def mutated(value, dice):
    """One value somewhere inside is replaced."""
    odd = [None, True, -1, 2**64, 1e308, "", "\0", "9" * 30, "NaN", [], {}, [{}], {"intValue": "x"}, {"arrayValue": {}}]
    odd += [{"doubleValue": "Infinity"}, {"intValue": -5}, {"stringValue": "{"}, {"boolValue": True}, "a" * 5000]
    odd += [{"kvlistValue": {"values": [{"key": "a"}]}}, {"bytesValue": "AA=="}, {"intValue": 2**63 - 1}]
    places = []
    waiting = [value]
    for holder in waiting:
        for key in range(len(holder)) if isinstance(holder, list) else holder:
            places += [(holder, key)] * (4 if key == "value" else 1)
            if isinstance(holder[key], list | dict):
                waiting.append(holder[key])
    for holder, key in dice.sample(places, 3):
        holder[key] = copy.deepcopy(dice.choice(odd))
    return value


@pytest.mark.slow
def test_no_damaged_request_raises_anything_else_or_spoils_a_report(store, home, backend, caplog):
    record(home, VARIED, OTEL_EXPORTER_OTLP_ENDPOINT=backend.url)
    binary = max(backend.requests, key=lambda request: request.ByteSize())
    for by_scope in (scope for resource in binary.resource_spans for scope in resource.scope_spans):
        del by_scope.spans[9:]

    trace = Trace()
    root = trace.agent()
    samples = [MessageToDict(binary), request_of(root, trace.chat(root), trace.tool(root, error="no"))]
    dice = random.Random(16)
    importer = Importer(Settings(home=store.home, store=store.url))
    for number in range(400):
        try:
            if number % 4:
                request = otlp_json.decode(json.dumps(mutated(copy.deepcopy(dice.choice(samples)), dice)))
            else:
                body = bytearray(binary.SerializeToString())
                body[dice.randrange(len(body))] = dice.randrange(256)
                request = protobuf.decode_traces(bytes(body))
        except MalformedError:
            continue
        for span in request.spans:
            span.trace_id = f"{number + 1:04x}{span.trace_id[4:]}"
        importer.add(request)
    assert importer.finish().total() > 300
    importer.close()
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []
    for report in ("runs --limit 0 --json", "failures --json", "costs --by model --by day", "export --format csv"):
        assert "could not be added up" not in store.invoke(*report.split()).stderr
    for (run_id,) in store.sql("SELECT trace FROM runs WHERE is_part = 0 ORDER BY trace")[::4]:
        store.screen("show", run_id)
