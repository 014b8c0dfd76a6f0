"""`show` of a long received run, on either store."""

import pytest

from runvigil._index import schema
from runvigil._reports import excerpts
from support.fleet import Trace


def long_run():
    trace = Trace()
    root = trace.agent()
    writer = trace.agent("writer", root, start=20, end=50, resource={"service.name": "writer"})
    spans = [root, writer]
    for number in range(600):
        parent = root if number < 300 else writer
        start = (1 if parent is root else 10) + number / 20
        placed = {"resource": parent["resource"], "start": start, "end": start + 0.01}
        spans.append(trace.chat(parent, **placed))
        error = "no such page" if number % 9 == 8 else None
        placed |= {"start": start + 0.02, "end": start + 0.03}
        spans.append(trace.tool(parent, arguments=f'{{"page": {number}}}', error=error, **placed))
    return spans


def test_an_excerpt_shows_what_the_whole_run_would(store, reads, monkeypatch):
    store.ingest(*long_run())
    reads.clear()
    shown = store.screen("show")
    assert "steps folded" in shown
    assert 0 < len(reads) < 200
    monkeypatch.setattr(excerpts, "MAX_SPANS_READ_WHOLE", 10**9)
    assert shown == store.screen("show")


@pytest.mark.heavy
def test_a_store_without_the_marks_is_migrated_and_shows_the_same(store):
    store.ingest(*long_run())
    shown = store.screen("show")
    store.sql("ALTER TABLE spans DROP COLUMN seq")
    store.sql("ALTER TABLE spans DROP COLUMN marks")
    store.sql("ALTER TABLE runs DROP COLUMN only_model")
    store.sql("ALTER TABLE runs DROP COLUMN last_line")
    store.sql("UPDATE format_version SET version = 2" if store.url else "PRAGMA user_version = 2")
    assert store.screen("show") == shown
    query = "SELECT version FROM format_version" if store.url else "PRAGMA user_version"
    assert store.sql(query) == [(schema.VERSION,)]
