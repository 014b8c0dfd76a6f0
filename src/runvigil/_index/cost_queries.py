"""The queries of the bill.

Where a filter names labels, a run whose calls have different labels counts with only those calls that match.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from runvigil._index.database import Row, indexed_by, json_array
from runvigil._index.filters import Condition, RunFilter
from runvigil._index.rows import read_cost_line, read_totals, summed_totals
from runvigil._index.store import Index
from runvigil._index.types import UNATTRIBUTED, CostLine, RunSummary, Totals, sum_totals
from runvigil._model.reasons import IncompleteReason
from runvigil._model.totals import STORED_SOURCE

# CROSS JOIN makes SQLite go through the left table first. `RunFilter.on_lines` has the term that joins them.
LINES_WITH_RUNS = "runs CROSS JOIN lines"

_FEW_RUNS = 50_000


def runs_table(index: Index, run_filter: RunFilter, is_grouped_by_labels: bool = False) -> str:
    """For a query that adds up many runs, it is quicker to read all of an index that has their figures."""
    if run_filter.session is not None or not index.has_more_runs_than(_FEW_RUNS, run_filter):
        return "runs"
    needs_whole_rows = run_filter.agent is not None or bool(run_filter.terminations)
    if needs_whole_rows and not is_grouped_by_labels:
        return "runs"
    return f"runs {indexed_by(index.db, 'runs_by_labels')}"


def mixed_runs_with_lines(index: Index, run_filter: RunFilter) -> tuple[str, Condition]:
    where = run_filter.on_lines()
    where.add("runs.is_mixed = 1")
    return f"runs {indexed_by(index.db, 'runs_mixed')} CROSS JOIN lines", where


def count_and_totals(index: Index, run_filter: RunFilter) -> tuple[int, Totals]:
    """How many runs the filter chooses, and their totals."""
    where = run_filter.on_unmixed_runs() if run_filter.labels else run_filter.on_runs()
    rows = [_one(index, f"count(*) AS runs, {summed_totals('runs')}", runs_table(index, run_filter), where)]
    if run_filter.labels:
        columns = f"count(DISTINCT runs.n) AS runs, {summed_totals('lines')}"
        rows.append(_one(index, columns, *mixed_runs_with_lines(index, run_filter)))
    return sum(row["runs"] for row in rows), sum_totals(map(read_totals, rows))


def totals_outside_runs(index: Index, run_filter: RunFilter, only_labelled: bool = False) -> Totals:
    where = run_filter.on_calls_outside_runs()
    if only_labelled:
        where.add("lines.labels != 0")
    return read_totals(_one(index, summed_totals("lines"), "lines", where))


def count_incomplete_lines(index: Index, run_filter: RunFilter) -> dict[IncompleteReason, Counter[str]]:
    """By reason and then by model, the lines whose cost is incomplete, inside the chosen runs and outside any."""
    counts: defaultdict[IncompleteReason, Counter[str]] = defaultdict(Counter)
    # A run's own report of its usage may have made up for its incomplete calls.
    for tables, where in _few_lines(index, run_filter, "lines_in_doubt", of_runs="runs.gaps > 0"):
        query = f"""SELECT doubt, model, sum(CASE kind WHEN 'model' THEN lines.calls ELSE 1 END) AS count
                    FROM {tables} WHERE {where.sql} AND doubt IS NOT NULL GROUP BY doubt, model"""
        for row in index.db.execute(query, where.parameters):
            counts[row["doubt"]][row["model"]] += row["count"]
    return dict(counts)


def totals_of_stored(index: Index, run_filter: RunFilter) -> Totals:
    """Of the stored responses, inside the chosen runs and outside any."""
    parts = []
    for tables, where in _few_lines(index, run_filter, "lines_stored"):
        where.add(f"source = '{STORED_SOURCE}'")
        parts.append(read_totals(_one(index, summed_totals("lines"), tables, where)))
    return sum_totals(parts)


def lines_of_run(index: Index, run: RunSummary, run_filter: RunFilter) -> list[CostLine]:
    """The lines of a top-level run and its sub-runs that have the filter's labels. An unattributed line comes last.

    That line is left out if all it says is that the run has no call on record.
    """
    where = run_filter.on_labels("lines")
    where.add("top = :key AND (kind != :rest OR calls > 0 OR doubt != 'unseen')", key=run.key, rest=UNATTRIBUTED)
    return list(_lines(index, where, order="kind = :rest, time, seq"))


def lines_outside_runs(index: Index, run_filter: RunFilter) -> Iterator[CostLine]:
    return _lines(index, run_filter.on_calls_outside_runs(), order="time")


class RunFigures(NamedTuple):
    runs: int
    totals: Totals
    # These are of the runs that have ended.
    picodollars: list[float]
    nanoseconds: list[int]
    failed: int


def figures_of_runs(index: Index, run_filter: RunFilter) -> RunFigures:
    """Each run's figures come in JSON arrays, which is several times quicker than a row for each."""
    unmixed = run_filter.on_unmixed_runs() if run_filter.labels else run_filter.on_runs()
    parts = [_figures(index, "runs", unmixed)]
    if run_filter.labels:
        tables, where = mixed_runs_with_lines(index, run_filter)
        columns = f"max(runs.start) AS start, max(ended) AS ended, max(bucket) AS bucket, {summed_totals('lines')}"
        each_run = f"(SELECT {columns} FROM {tables} WHERE {where.sql} GROUP BY runs.n) AS runs"
        parts.append(_figures(index, each_run, Condition(["TRUE"], where.parameters)))
    return RunFigures(
        runs=sum(part["runs"] for part in parts),
        totals=sum_totals(map(read_totals, parts)),
        picodollars=[usd for part in parts for usd in msgspec.json.decode(part["each_usd"] or "[]")],
        nanoseconds=[took for part in parts for took in msgspec.json.decode(part["each_took"] or "[]")],
        failed=sum(part["failed"] for part in parts),
    )


def _figures(index: Index, runs: str, where: Condition) -> Row:
    has_ended = "ended IS NOT NULL"
    columns = f"""count(*) AS runs, {summed_totals("runs")},
                  count(nullif(bucket, 'ok')) FILTER (WHERE {has_ended}) AS failed,
                  {json_array(index.db, "coalesce(usd, 0)", has_ended)} AS each_usd,
                  {json_array(index.db, "ended - start", has_ended)} AS each_took"""
    return _one(index, columns, runs, where)


def mean_scores(index: Index, run_filter: RunFilter) -> dict[str, tuple[float, int]]:
    """By name, the mean of the scores that are numbers or booleans, and how many there are."""
    where = run_filter.on_runs()
    query = f"""SELECT name, avg(number) AS mean, count(*) AS count FROM scores CROSS JOIN runs
                WHERE runs.n = scores.top AND number IS NOT NULL AND {where.sql} GROUP BY name ORDER BY name"""
    return {row["name"]: (row["mean"], row["count"]) for row in index.db.execute(query, where.parameters)}


def _one(index: Index, columns: str, tables: str, where: Condition) -> Row:
    return index.db.execute(f"SELECT {columns} FROM {tables} WHERE {where.sql}", where.parameters).fetchone()


def _lines(index: Index, where: Condition, order: str) -> Iterator[CostLine]:
    for row in index.db.execute(f"SELECT * FROM lines WHERE {where.sql} ORDER BY {order}", where.parameters):
        yield read_cost_line(row)._replace(labels=index.label_sets.read(row["labels"]))


def _few_lines(
    index: Index, run_filter: RunFilter, partial_index: str, of_runs: str = "TRUE"
) -> list[tuple[str, Condition]]:
    """The tables and the condition for the chosen runs' lines, and for those outside runs, of a kind that is rare."""
    tables = LINES_WITH_RUNS
    if run_filter.session is None and index.has_more_runs_than(_FEW_RUNS, run_filter):
        tables = f"lines {indexed_by(index.db, partial_index)} CROSS JOIN runs"
    inside = run_filter.on_lines()
    inside.add(of_runs)
    return [(tables, inside), ("lines", run_filter.on_calls_outside_runs())]
