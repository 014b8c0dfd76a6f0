"""Telling a span that the backend always refuses from an outage."""

import itertools
import random

import pytest
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from runvigil._export.batches import BatchExporter
from runvigil._export.drain import MAX_UNWITNESSED
from support.agents import agent, assert_once
from support.outboxes import Queue, exporter_to, numbers_at
from support.receiver import Receiver


class Choosy(SpanExporter):
    """Another library's exporter, which says only SUCCESS or FAILURE."""

    def __init__(self, takes):
        self.takes = takes
        self.got = []

    def export(self, spans):
        numbers = [int(span.name) for span in spans]
        if not self.takes(numbers):
            return SpanExportResult.FAILURE
        self.got += numbers
        return SpanExportResult.SUCCESS


def refusing(bad, status):
    return lambda spans, headers: status if any(int(span.name) in bad for span in spans) else None


def subsets(count):
    return [set(each) for size in range(1, count + 1) for each in itertools.combinations(range(count), size)]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("protocol", "status"), [("http/protobuf", 400), ("http/protobuf", 413), ("grpc", "INVALID_ARGUMENT")]
)
def test_a_span_that_the_status_blames_is_set_aside_in_one_pass_wherever_it_stands(monkeypatch, protocol, status):
    with Receiver(protocol) as backend:
        for sizes in ([1], [2], [1, 1], [2, 1]):
            for bad in subsets(sum(sizes)):
                backend.spans.clear()
                backend.refuse = refusing(bad, status)
                queue = Queue(*sizes)
                assert queue.drain(exporter_to(backend, monkeypatch)), (sizes, bad)
                assert sorted(queue.aside) == sorted(bad)
                assert numbers_at(backend) == sorted(set(range(sum(sizes))) - bad)


@pytest.mark.parametrize(("protocol", "status"), [("http/protobuf", 500), ("grpc", "INTERNAL")])
def test_a_span_that_breaks_the_backend_is_set_aside_wherever_it_stands(monkeypatch, protocol, status):
    with Receiver(protocol) as backend:
        for bad in subsets(3)[:-1]:
            backend.refuse = refusing(bad, status)
            queue = Queue(3)
            assert queue.drain(exporter_to(backend, monkeypatch)), bad
            assert sorted(queue.aside) == sorted(bad)


def test_with_no_status_every_choice_of_bad_spans_in_a_batch_is_set_aside_in_one_pass():
    for size in range(2, 9):
        for bad in subsets(size)[:-1]:
            choosy = Choosy(bad.isdisjoint)
            queue = Queue(size)
            assert queue.drain(BatchExporter(choosy)), (size, bad)
            assert sorted(queue.aside) == sorted(bad)
            assert sorted(choosy.got) == sorted(set(range(size)) - bad)


def test_with_no_status_bad_spans_with_nothing_good_after_them_wait_for_the_next_span():
    for seed in range(200):
        rng = random.Random(seed)
        sizes = [rng.choice([1, 2, rng.randint(3, 60)]) for _ in range(rng.randint(1, 4))]
        count = sum(sizes)
        bad = {rng.choice([0, count - 1, rng.randrange(count)]) for _ in range(rng.randint(1, 5))}
        choosy = Choosy(bad.isdisjoint)
        exporter = BatchExporter(choosy)
        queue = Queue(*sizes)
        queue.drain(exporter)
        assert sorted(choosy.got) == sorted(set(range(count)) - bad), seed
        queue.add(1)
        assert queue.drain(exporter), seed
        assert sorted(queue.aside) == sorted(bad), seed


def test_a_flood_of_bad_spans_is_set_aside_while_good_ones_keep_arriving():
    choosy = Choosy(lambda numbers: all(number >= 200 for number in numbers))
    exporter = BatchExporter(choosy)
    queue = Queue(100, 100)
    for _ in range(40):
        queue.add(1)
        queue.drain(exporter)
    assert (sorted(queue.aside), sorted(choosy.got)) == (list(range(200)), list(range(200, 240)))


def test_a_bad_span_is_found_where_the_exporter_refuses_an_empty_batch():
    for bad in range(40):
        choosy = Choosy(lambda numbers, bad=bad: bool(numbers) and bad not in numbers)
        exporter = BatchExporter(choosy)
        queue = Queue(40)
        assert any(queue.drain(exporter) for _ in range(20))
        assert (queue.aside, len(choosy.got)) == ([bad], 39)


def test_a_dead_process_s_last_span_is_set_aside_by_a_later_process(backend):
    backend.refuse = lambda spans, headers: 500 if any("bad" in span.attributes for span in spans) else None
    agent("runvigil.install(metrics=False); plain_spans(1, bad=True)", env=backend.env)
    program = (
        "runvigil.install(metrics=False); runvigil.flush(); plain_spans(1); runvigil.flush(); say(runvigil.flush())"
    )
    out, err = agent(program, env=backend.env)
    assert (out, "set aside" in err) == ("True\n", True)
    assert_once(backend.spans, 1)


@pytest.mark.parametrize("status", [400, 413, 500])
@pytest.mark.parametrize("size", [1, 3, 50])
def test_a_backend_that_refuses_everything_has_nothing_set_aside_and_gets_few_requests(
    backend, monkeypatch, status, size
):
    backend.refuse = lambda spans, headers: status
    exporter = exporter_to(backend, monkeypatch)
    queue = Queue(*[size] * 10)
    assert not queue.drain(exporter)
    assert len(backend.headers) <= 5
    assert (queue.aside, queue.waiting) == ([], size * 10)


def test_a_backend_whose_storage_is_down_has_nothing_set_aside_though_it_takes_empty_requests(backend, monkeypatch):
    backend.refuse = lambda spans, headers: 500 if spans else None
    exporter = exporter_to(backend, monkeypatch)
    queue = Queue()
    for _ in range(6):
        queue.add(1)
        assert not queue.drain(exporter)
    assert (queue.aside, queue.waiting) == ([], 6)


def test_a_backend_that_blames_every_span_has_only_a_few_set_aside(backend, monkeypatch):
    backend.refuse = lambda spans, headers: 400 if spans else None
    exporter = exporter_to(backend, monkeypatch)
    queue = Queue()
    for _ in range(8):
        queue.add(1)
        queue.drain(exporter)
    assert len(queue.aside) == MAX_UNWITNESSED


def test_an_outage_that_starts_or_ends_at_any_request_is_not_taken_for_a_bad_span():
    for first, length, sizes in itertools.product(range(6), [1, 2, 5, 20, 80], [[1], [2], [1, 1, 1], [9, 2], [40, 3]]):
        calls = itertools.count()

        def takes(numbers, calls=calls, first=first, length=length):
            return not numbers or not first <= next(calls) < first + length  # an empty batch never leaves the process

        choosy = Choosy(takes)
        exporter = BatchExporter(choosy)
        queue = Queue(*sizes)
        assert any(queue.drain(exporter) for _ in range(100))
        assert (queue.aside, sorted(choosy.got)) == ([], list(range(sum(sizes)))), (first, length, sizes)


def test_a_rate_limit_of_any_rhythm_is_not_taken_for_a_bad_span():
    for open_for, closed_for, size in itertools.product(range(1, 7), range(1, 40), [2, 5]):
        rhythm = itertools.cycle([False] * closed_for + [True] * open_for)
        choosy = Choosy(lambda numbers, rhythm=rhythm: next(rhythm))
        exporter = BatchExporter(choosy)
        queue = Queue(size, size)
        for _ in range(100):
            queue.drain(exporter)
        assert queue.aside == [], (open_for, closed_for, size)
        assert len(choosy.got) + queue.waiting == 2 * size


def test_a_request_that_is_too_large_arrives_in_parts(backend, monkeypatch):
    backend.refuse = lambda spans, headers: 413 if len(spans) > 10 else None
    queue = Queue(100)
    assert queue.drain(exporter_to(backend, monkeypatch))
    assert (queue.aside, numbers_at(backend)) == ([], list(range(100)))


def test_a_stored_span_that_is_damaged_is_set_aside_alone(backend, monkeypatch):
    queue = Queue(3)
    batch = queue.batches[0]
    batch.keep([*batch.load(), b"\xc1"])
    aside = []
    assert exporter_to(backend, monkeypatch).drain(queue.batches, aside.extend, pytest.fail)
    assert (aside, numbers_at(backend)) == ([b"\xc1"], [0, 1, 2])
