"""Sessions, days and comparisons over many runs, against sums that the test keeps itself."""

import random
import statistics
import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from runvigil._index import quick_groups
from support.fleet import CALL_USD, Trace

DAY = 86_400


class Made(NamedTuple):
    agent: str
    session: str | None
    seconds: int
    failed: bool
    call_times: list[float]


@pytest.fixture
def made(store):
    chance = random.Random(3)
    runs = []
    spans = []
    for _ in range(60):
        trace = Trace(began=time.time() - chance.uniform(2, 8) * DAY)
        session = chance.choice([None, *"abcdefghijk"])
        seconds = chance.choice([5, 60, DAY])  # some go past midnight
        agent = chance.choice(["support", "search"])
        failed = chance.random() < 0.3
        attributes = {"gen_ai.conversation.id": session} if session else {}
        root = trace.agent(agent, attributes=attributes, end=seconds, error="down" if failed else None)
        ends = [chance.uniform(2, seconds) for _ in range(chance.randint(1, 3))]
        spans.append(root)
        for end in ends:
            model = chance.choice(["gpt-4o", "gpt-4o-2024-11-20"])  # they have the same rates
            spans.append(trace.chat(root, {"gen_ai.request.model": model}, start=end - 1, end=end))
        runs.append(Made(agent, session, seconds, failed, [trace.began + end for end in ends]))
    store.ingest(*spans)
    return runs


def figures(group):
    return group["key"], round(group["cost"] / CALL_USD), group["runs"], group["failed"]


@pytest.mark.parametrize("limit", [0, 5, 50])
def test_the_dearest_sessions_come_first_each_with_all_its_runs(store, made, limit):
    by_session = defaultdict(list)
    for run in made:
        by_session[run.session].append(run)
    expected = [
        (session, sum(len(run.call_times) for run in runs), len(runs), sum(run.failed for run in runs))
        for session, runs in by_session.items()
    ]
    expected.sort(key=lambda group: (-group[1], group[0] or ""))
    bill = store.document("costs", "--by", "session", "--limit", limit)
    assert [figures(group) for group in bill["groups"]] == expected[: limit or None]
    assert bill["groupCount"] == len(by_session) > 5


def test_a_call_counts_on_its_own_day_and_its_run_on_each_day_that_has_one(store, made):
    by_day = defaultdict(list)
    for run in made:
        for at in run.call_times:
            by_day[datetime.fromtimestamp(at, UTC).astimezone().date().isoformat()].append(run)
    expected = []
    for day, runs in sorted(by_day.items()):
        distinct = {id(run): run for run in runs}.values()
        expected.append((day, len(runs), len(distinct), sum(run.failed for run in distinct)))
    assert sum(runs for _, _, runs, _ in expected) > len(made)
    assert [figures(group) for group in store.document("costs", "--by", "day")["groups"]] == expected


@pytest.mark.heavy
@pytest.mark.parametrize("by", ["model", "day", "session"])
def test_the_quick_ways_give_the_bill_that_the_general_way_gives(store, made, by, monkeypatch):
    trace = Trace()
    unpriced = trace.agent("unpriced")
    store.ingest(Trace().agent("no calls"), unpriced, trace.chat(unpriced, {"gen_ai.request.model": "unheard-of"}))
    store.ingest(Trace().chat(None))
    choices = [[], ["--limit", "1"], ["--since", "4d"], ["--until", "4d"], ["--agent", "search"], ["--agent", "nobody"]]
    quick = [store.document("costs", "--by", by, *choice) for choice in choices]
    monkeypatch.setattr(quick_groups, "all_groups", lambda *_: None)
    monkeypatch.setattr(quick_groups, "page_of_sessions", lambda *_: None)
    assert [store.document("costs", "--by", by, *choice) for choice in choices] == quick
    assert len(quick[0]["groups"]) > 2


def test_a_comparison_has_the_cost_failures_and_durations_of_each_side(store, made):
    comparison = store.document("compare", "agent=support", "agent=search")
    for side, agent in (("a", "support"), ("b", "search")):
        runs = [run for run in made if run.agent == agent]
        calls = sum(len(run.call_times) for run in runs)
        assert figures(comparison[side])[1:] == (calls, len(runs), sum(run.failed for run in runs))
        assert comparison[side]["durationMs"]["mean"] == pytest.approx(
            statistics.mean(run.seconds for run in runs) * 1000
        )
        assert comparison[side]["durationMs"]["median"] == pytest.approx(
            statistics.median(run.seconds for run in runs) * 1000
        )
