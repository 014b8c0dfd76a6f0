"""The bill: what the chosen runs cost, in all and by group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runvigil._index import cost_queries, groups, quick_groups
from runvigil._index.errors import NotFoundError
from runvigil._index.filters import RunFilter
from runvigil._index.store import Index
from runvigil._index.types import CostGroup, CostLine, RunSummary, Totals, subtract_totals, sum_totals
from runvigil._model.reasons import IncompleteReason, in_order


@dataclass(frozen=True, slots=True)
class CostReport:
    session: str | None
    run_count: int
    totals: Totals  # of all the chosen runs
    outside_runs: Totals  # of the model calls that belong to no run
    stored: Totals  # of the stored responses among all those calls
    incomplete: dict[IncompleteReason, Counter[str]]  # for each reason, how many lines of each model have it
    lost_until: int | None  # if the period reaches back past what is kept: up to when calls may be missing
    groups: quick_groups.AllGroups | None = None  # where they came with the totals


@dataclass(frozen=True, slots=True)
class GroupedCosts:
    by: Sequence[str]
    shown: list[CostGroup]
    hidden_count: int  # the groups that the limit left out
    hidden_totals: Totals

    @property
    def is_by_time(self) -> bool:
        """If so, `shown` is the latest periods in order. If not, it is the most expensive groups first."""
        return any(map(groups.is_by_time, self.by))


@dataclass(frozen=True, slots=True)
class ItemizedRun:
    run: RunSummary
    lines: list[CostLine]


def for_bill(run_filter: RunFilter) -> RunFilter:
    """The bill also has the runs that the history has lost."""
    return replace(run_filter, with_expired=True)


def cost_report(index: Index, run_filter: RunFilter, by: Sequence[str] = ()) -> CostReport:
    """The totals. `by` says which groups will be asked for next.

    Raises:
        NotFoundError: The filter names a session that no run has.
    """
    run_filter = for_bill(run_filter)
    session = run_filter.session
    all_groups = quick_groups.all_groups(index, run_filter, by)
    if all_groups is None:
        run_count, totals = cost_queries.count_and_totals(index, run_filter)
    else:
        run_count = all_groups.run_count
        totals = all_groups.totals
    if run_count == 0 and session is not None and not index.has_session(session):
        raise NotFoundError(f'no run has the session "{session[:256]}"; `runvigil costs --by session` lists them')
    incomplete = cost_queries.count_incomplete_lines(index, run_filter)
    lost_until = index.lost_until(run_filter)
    if lost_until is not None:
        totals = totals.as_incomplete()
        incomplete["expired"] = Counter({"": 1})
    return CostReport(
        session=session,
        run_count=run_count,
        totals=totals,
        outside_runs=cost_queries.totals_outside_runs(index, run_filter),
        stored=cost_queries.totals_of_stored(index, run_filter),
        incomplete={reason: incomplete[reason] for reason in in_order(incomplete)},
        lost_until=lost_until,
        groups=all_groups,
    )


def grouped_costs(
    index: Index, run_filter: RunFilter, report: CostReport, by: Sequence[str], limit: int | None, offset: int = 0
) -> GroupedCosts:
    """One page of groups, and what the others add up to. Groups by label also have the labelled calls outside runs."""
    run_filter = for_bill(run_filter)
    page = None
    if report.groups is not None and list(by) == [report.groups.by]:
        page = report.groups.page(limit, offset)
    elif list(by) == ["session"]:
        page = quick_groups.page_of_sessions(index, run_filter, limit, offset)
    page = page or groups.page_of_groups(index, run_filter, by, limit, offset)
    all_groups = [report.totals]
    if report.outside_runs.calls and any(map(groups.is_by_label, by)):
        all_groups.append(cost_queries.totals_outside_runs(index, run_filter, only_labelled=True))
    shown_totals = sum_totals(group.totals for group in page.groups)
    return GroupedCosts(
        by=by,
        shown=[_marked_if_short(group, report.lost_until) for group in page.groups],
        hidden_count=page.group_count - len(page.groups),
        hidden_totals=subtract_totals(sum_totals(all_groups), shown_totals),
    )


def itemized_runs(index: Index, run_filter: RunFilter, limit: int | None, offset: int = 0) -> list[ItemizedRun]:
    """The latest runs with their lines. The oldest of them comes first, as on a bill."""
    items = []
    for run in index.runs(for_bill(run_filter), limit, offset):
        lines = cost_queries.lines_of_run(index, run, run_filter)
        if run_filter.labels and lines:  # it may have other calls, with other labels
            run = run._replace(totals=sum_totals(line.totals for line in lines))
        items.append(ItemizedRun(run, lines))
    return items[::-1]


def _marked_if_short(group: CostGroup, lost_until: int | None) -> CostGroup:
    if lost_until is None or group.began_at > lost_until:
        return group
    return group._replace(totals=group.totals.as_incomplete())
