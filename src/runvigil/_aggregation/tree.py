"""The spans that the aggregator knows, each linked to its parent, and the events and progress of the tracked ones."""

import itertools
from collections import deque
from collections.abc import Callable
from typing import Any, Generic

from runvigil._aggregation.changes import Change, EventLogged, SpanTracked
from runvigil._aggregation.state import Budget, RunState, S, SpanKey
from runvigil._model.events import Event
from runvigil._model.totals import RunTotals
from runvigil.attributes import SEQ


class SpanTree(Generic[S]):
    def __init__(self, clock: Callable[[], int]) -> None:
        self.spans: dict[SpanKey, S] = {}
        self.changes: deque[Change[S]] = deque()
        self.next_seq = itertools.count(1).__next__
        self._clock = clock

    def add(self, span: S, parent_key: SpanKey | None) -> None:
        """Add a span that has started. If its parent is not one that was added, it is a local root."""
        parent = None if parent_key is None else self.spans.get(parent_key)
        if parent is None:
            span.is_local_root = True
        elif parent.force_ended:
            span.is_local_root = True
            span.has_remote_parent = True
        elif parent.ended:
            _link_to_open_ancestor(span, parent)
            if parent.role == "model":
                span.ended_call_above = parent
            span.is_local_root = span.parent is None and not span.started_after_run
        else:
            span.parent = parent
            grandparent = parent.parent
            if grandparent is not None and grandparent.ended:
                _link_to_open_ancestor(grandparent, grandparent.parent)
        self.spans[span.key] = span

    def track(self, span: S, budget: Budget | None = None) -> None:
        """Start totals for `span`, and for the open spans above it that have none yet."""
        if span.is_tracked:
            return
        ancestor = span.parent
        if ancestor is None or ancestor.is_tracked:
            self._track_one(span, ancestor, budget)
            return
        untracked = [span]
        while ancestor is not None and not ancestor.is_tracked:
            if not ancestor.ended:
                untracked.append(ancestor)
            elif untracked[-1].ended_parent_id is None:
                untracked[-1].ended_parent_id = ancestor.ended_parent_id
            ancestor = ancestor.parent
        for each in reversed(untracked[1:]):
            self._track_one(each, ancestor, None)
            ancestor = each
        self._track_one(span, ancestor, budget)

    def add_event(self, span: S, name: str, fields: dict[str, Any], at: int | None, is_progress: bool) -> Event | None:
        """Log an event on one of our own runs. `fields` is kept, and gets the `seq`. None if the run has ended."""
        fields[SEQ] = self.next_seq()
        log = span.run.events
        if log is None or span.ended:
            return None
        now = self._clock()
        event = Event(name, at or now, fields)
        log.add(event)
        if is_progress:
            _mark_progress(span, name, now)
        self.changes.append(EventLogged(span, event, is_progress))
        return event

    def mark_progress(self, span: S, note: str) -> None:
        """Note that the work has moved on, for `span` and all the spans above it."""
        _mark_progress(span, note, self._clock())

    def _track_one(self, span: S, parent: S | None, budget: Budget | None) -> None:
        inherited = span.defaults if parent is None else parent.run.totals
        totals = RunTotals(inherited.token_budget, inherited.cost_budget)
        if not span.sampled:
            totals.unsampled = not span.is_watched_by_meter
        if budget is not None:
            if budget.token_budget is not None:
                totals.token_budget = budget.token_budget
            if budget.cost_budget is not None:
                totals.cost_budget = budget.cost_budget
        span.run = RunState(totals, self._clock())
        span.id = span.key[1].to_bytes(8).hex()
        if span.ended_parent_id is not None:
            span.tracked_parent_id = span.ended_parent_id
        elif parent is not None:
            span.tracked_parent_id = parent.id
        span.is_tracked = True
        self.changes.append(SpanTracked(span))


def _mark_progress(span: S | None, note: str, now: int) -> None:
    while span is not None:
        if span.is_tracked:
            span.run.progress_at = now
            span.run.progress = note
        span = span.parent


def _link_to_open_ancestor(span: S, ancestor: S | None) -> None:
    """Skip ended spans. Otherwise a job that starts its own successor would keep all earlier jobs in memory."""
    while ancestor is not None and ancestor.ended:
        span.ended_parent_id = span.ended_parent_id or ancestor.id or ancestor.ended_parent_id
        if ancestor.role == "run" or ancestor.started_after_run:
            span.started_after_run = True
        ancestor = ancestor.parent
    span.parent = ancestor
