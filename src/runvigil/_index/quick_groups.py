"""The commonest groupings, in fewer passes over the runs than `groups.py` takes. None means that one cannot serve."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runvigil._index.database import Row, listed
from runvigil._index.filters import RunFilter
from runvigil._index.groups import NO_LIMIT, RUN_COUNTS, GroupPage, GroupQuery, read_group
from runvigil._index.rows import read_totals, summed_totals
from runvigil._index.store import Index
from runvigil._index.types import CostGroup, Totals, sum_totals

_MAX_LISTED = 450  # sessions or days in one query. SQLite takes a union of 500 parts
_SUMS = f"{RUN_COUNTS}, {summed_totals('runs')}"


class AllGroups(NamedTuple):
    by: str
    groups: list[CostGroup]  # the latest day first, or the most expensive model
    run_count: int
    totals: Totals

    def page(self, limit: int | None, offset: int) -> GroupPage:
        """As `groups.page_of_groups`."""
        page = self.groups[offset:][:limit]
        return GroupPage(sorted(page, key=lambda group: group.began_at), len(self.groups))


def all_groups(index: Index, run_filter: RunFilter, by: Sequence[str]) -> AllGroups | None:
    """By model or by day. One pass gives the totals of all runs, and those of the runs that lie in one group."""
    if run_filter.labels or list(by) not in (["model"], ["day"]):
        return None
    query = GroupQuery(index, run_filter, by)
    where = run_filter.on_runs()
    if by[0] == "model":
        sums = f"""SELECT only_model AS key0, only_model IS NOT NULL AS is_in_one_group, {_SUMS}
                   FROM runs WHERE {where.sql} GROUP BY only_model"""
    elif len(query.period_starts["day"]) <= _MAX_LISTED:
        sums = _sums_of_each_day(query.period_starts["day"], where.sql)
    else:
        return None
    of_runs = index.db.execute(sums, where.parameters).fetchall()
    parts = [row for row in of_runs if row["is_in_one_group"]]
    if len(parts) < len(of_runs):
        others = run_filter.on_lines()
        others.add(f"({query.run_is_in_one_group()}) IS NOT TRUE")
        parts += query.rows_of_lines(others)

    groups = _merged(parts, by)
    if by[0] == "model":  # a run in which no call was seen has a line with no model and no figures
        groups = [group for group in groups if (group.totals.calls or 0) > 0 or (group.totals.input_tokens or 0) > 0]
    groups.sort(key=lambda group: (-group.began_at, -(group.totals.picodollars or 0), group.keys[0] or ""))
    return AllGroups(by[0], groups, sum(row["runs"] for row in of_runs), sum_totals(map(read_totals, of_runs)))


def _sums_of_each_day(starts: list[int], condition: str) -> str:
    """PostgreSQL cannot tell how few days there are, and would sort all the runs to group them by day."""
    days = []
    for start, end in itertools.pairwise([*starts, NO_LIMIT]):
        columns = f"CAST({start} AS BIGINT) AS key0, runs.last_line < {end} AS is_in_one_group, {_SUMS}"
        is_in_day = f"runs.start >= {start} AND runs.start < {end}"
        days.append(f"SELECT {columns} FROM runs WHERE {condition} AND {is_in_day} GROUP BY 2")
    return " UNION ALL ".join(days)


def _merged(rows: list[Row], by: Sequence[str]) -> list[CostGroup]:
    by_key: defaultdict[object, list[CostGroup]] = defaultdict(list)
    for row in rows:
        by_key[row["key0"]].append(read_group(row, by))
    return [
        parts[0]._replace(
            totals=sum_totals(part.totals for part in parts),
            runs=sum(part.runs for part in parts),
            failed=sum(part.failed for part in parts),
        )
        for parts in by_key.values()
    ]


def page_of_sessions(index: Index, run_filter: RunFilter, limit: int | None, offset: int) -> GroupPage | None:
    """There may be nearly as many as runs. So they are ranked by their dollars alone, and only the page is added up."""
    if run_filter.labels or limit is None or limit > _MAX_LISTED:
        return None
    where = run_filter.on_runs()
    sessions = f"SELECT session, sum(usd) AS usd FROM runs WHERE {where.sql} GROUP BY session"
    ranking = f"""SELECT session, count(*) OVER () AS group_count FROM ({sessions}) AS sessions
                  ORDER BY coalesce(usd, 0) DESC, session NULLS FIRST LIMIT :limit"""
    ranked = index.db.execute(ranking, where.parameters | {"limit": min(offset + max(limit, 1), NO_LIMIT)}).fetchall()
    page = [row["session"] for row in ranked[offset : offset + limit]]
    names, parameters = listed("page", filter(None, page))
    is_on_page = f"runs.session IN ({names})"
    if not all(page):
        is_on_page = f"({is_on_page} OR coalesce(runs.session, '') = '')"
    where.add(is_on_page, **parameters)
    query = f"""SELECT session AS key0, {_SUMS} FROM runs WHERE {where.sql} GROUP BY session"""
    rows = {row["key0"]: row for row in index.db.execute(query, where.parameters)}
    groups = [read_group(rows[session], ["session"]) for session in page]
    return GroupPage(groups, ranked[0]["group_count"] if ranked else 0)
