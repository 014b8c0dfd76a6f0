"""The bill in groups, by one thing or by several. To group in a new way, add a row to `_GROUPINGS`."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from runvigil._config import SettingsError
from runvigil._index.cost_queries import LINES_WITH_RUNS, mixed_runs_with_lines, runs_table
from runvigil._index.database import Row
from runvigil._index.filters import Condition, RunFilter
from runvigil._index.label_sets import NO_LABELS
from runvigil._index.rows import read_totals, summed_totals
from runvigil._index.store import Index
from runvigil._index.types import CostGroup
from runvigil._model.labels import label_key

_LABEL = "label:"
_MAX_GROUPINGS = 6
NO_LIMIT = 2**63 - 1
RUN_COUNTS = "count(*) AS runs, count(nullif(runs.bucket, 'ok')) AS failed"


class _Grouping(NamedTuple):
    table: Literal["runs", "lines"]  # whether it is known of a whole run, or only of a single call
    column: str
    run_column: str = ""  # for the latter: what stands for it in a run all of whose calls are in one group
    # For a grouping by time: the start of the period that a local time is in, and how that period is written.
    start_of_period: Callable[[datetime], datetime] | None = None
    period_format: str = ""


def _start_of_day(local: datetime) -> datetime:
    return datetime(local.year, local.month, local.day).astimezone()


def _start_of_month(local: datetime) -> datetime:
    return datetime(local.year, local.month, 1).astimezone()


_GROUPINGS = {
    "model": _Grouping("lines", "model", "only_model"),
    "agent": _Grouping("runs", "agent"),
    "session": _Grouping("runs", "session"),
    "service": _Grouping("runs", "service"),
    "day": _Grouping("lines", "time", "start", _start_of_day, "%Y-%m-%d"),
    # By the run's start, so that a month has the runs that `--since` and `--until` choose for it.
    "month": _Grouping("runs", "start", "", _start_of_month, "%Y-%m"),
}
GROUPING_NAMES = (*_GROUPINGS, f"{_LABEL}KEY")


class GroupPage(NamedTuple):
    groups: list[CostGroup]
    group_count: int  # on all pages


def parse_groupings(name: str, words: Sequence[str]) -> tuple[str, ...]:
    """Raises SettingsError for a word that is no grouping."""
    for word in words:
        if word not in _GROUPINGS and not (is_by_label(word) and label_key(word.removeprefix(_LABEL))):
            raise SettingsError(f'{name} must be one of {", ".join(GROUPING_NAMES)}, got "{word[:64]}"')
    groupings = tuple(dict.fromkeys(words))
    if len(groupings) > _MAX_GROUPINGS:
        raise SettingsError(f"{name} can be given at most {_MAX_GROUPINGS} times")
    return groupings


def is_by_label(by: str) -> bool:
    return by.startswith(_LABEL)


def is_by_time(by: str) -> bool:
    return by in _GROUPINGS and _GROUPINGS[by].start_of_period is not None


def page_of_groups(
    index: Index, run_filter: RunFilter, by: Sequence[str], limit: int | None, offset: int = 0
) -> GroupPage:
    """The most expensive groups first. Periods are paged from the latest backwards, and each page is in time order."""
    query = GroupQuery(index, run_filter, by)
    page = query.rows(limit, offset)
    any_rows = page or query.rows(limit=1, offset=0)
    time_columns = [f"key{position}" for position, each in enumerate(by) if is_by_time(each)]
    page.sort(key=lambda row: [row[column] for column in time_columns])
    return GroupPage([read_group(row, by) for row in page], any_rows[0]["group_count"] if any_rows else 0)


def read_group(row: Row, by: Sequence[str]) -> CostGroup:
    keys = []
    began_at = 0
    for position, each in enumerate(by):
        key = row[f"key{position}"]
        if is_by_time(each):
            began_at = max(began_at, key)
            key = _local_time(key).strftime(_GROUPINGS[each].period_format)
        keys.append(key or None)
    return CostGroup(tuple(keys), read_totals(row), row["runs"], row["failed"], began_at)


class GroupQuery:
    """A union of whole runs, which are quick to add up, and of single calls where those are needed."""

    def __init__(self, index: Index, run_filter: RunFilter, by: Sequence[str]) -> None:
        self._index = index
        self._filter = run_filter
        self._by = by
        self._has_labels = any(map(is_by_label, by))
        self._parameters: dict[str, object] = {}
        self.period_starts = {each: self._find_periods(_GROUPINGS[each]) for each in by if is_by_time(each)}
        for position, each in enumerate(by):
            if is_by_label(each):
                self._parameters[f"label{position}"] = label_key(each.removeprefix(_LABEL))

    def rows(self, limit: int | None, offset: int) -> list[Row]:
        keys = [f"key{position}" for position in range(len(self._by))]
        parts = list(self._parts())
        groups = parts[0]
        if len(parts) > 1 or self._has_labels:  # otherwise that part has one row for each group already
            groups = f"""SELECT {", ".join(keys)}, sum(runs) AS runs, sum(failed) AS failed, {summed_totals("parts")}
                         FROM ({" UNION ALL ".join(parts)}) AS parts GROUP BY {", ".join(keys)}"""
        # A run in which no call was seen has a line with no model and no figures, which makes no group.
        where = "WHERE calls > 0 OR input > 0" if "model" in self._by else ""
        order = [f"{key} DESC" for key, each in zip(keys, self._by, strict=True) if is_by_time(each)]
        order += ["coalesce(usd, 0) DESC", *(f"{key} NULLS FIRST" for key in keys)]
        query = f"""SELECT *, count(*) OVER () AS group_count FROM ({groups}) AS totals {where}
                    ORDER BY {", ".join(order)} LIMIT :limit OFFSET :offset"""
        page = {"limit": NO_LIMIT if limit is None else limit, "offset": offset}
        return self._index.db.execute(query, self._parameters | page).fetchall()

    def rows_of_lines(self, where: Condition) -> list[Row]:
        """A row for each group of these lines, in no order."""
        query = self._of_lines(LINES_WITH_RUNS, where)
        return self._index.db.execute(query, self._parameters).fetchall()

    def _parts(self) -> Iterator[str]:
        if is_in_one_group := self.run_is_in_one_group():
            whole_runs = self._filter.on_unmixed_runs()
            whole_runs.add(is_in_one_group)
            yield self._of_runs(whole_runs)
            others = self._filter.on_lines()
            others.add(f"(runs.is_mixed = 0 AND {is_in_one_group}) IS NOT TRUE")
            yield self._of_lines(LINES_WITH_RUNS, others)
        elif self._has_labels or self._filter.labels:
            yield self._of_runs(self._filter.on_unmixed_runs())
            yield self._of_lines(*mixed_runs_with_lines(self._index, self._filter))
        else:
            yield self._of_runs(self._filter.on_runs())
        if self._has_labels:
            outside = self._filter.on_calls_outside_runs()
            outside.add(f"lines.labels != {NO_LABELS}")
            yield self._of_lines("lines LEFT JOIN runs ON runs.n = lines.top", outside)

    def run_is_in_one_group(self) -> str:
        """The condition under which all calls of a run are. Empty if no grouping is by something of a call's own."""
        terms = []
        if "model" in self._by:
            terms.append("runs.only_model IS NOT NULL")
        if "day" in self._by:
            starts = self.period_starts["day"]
            terms.append(f"runs.last_line < {_period_of('runs.start', starts, [*starts[1:], NO_LIMIT])}")
        return " AND ".join(terms)

    def _of_runs(self, where: Condition) -> str:
        """Runs are first added up by their set of labels, which an index has in order."""
        self._parameters |= where.parameters
        plain = [(position, each) for position, each in enumerate(self._by) if not is_by_label(each)]
        columns = [f"{self._expression_for_runs(each)} AS key{position}" for position, each in plain]
        grouped = [f"key{position}" for position, each in plain if not self._is_one_period(each)]
        if self._has_labels:
            columns.append("runs.labels")
            grouped.insert(0, "runs.labels")
        group_by = f"GROUP BY {', '.join(grouped)}" if grouped else ""
        table = "runs"
        if not self.run_is_in_one_group():  # which needs columns that no index has
            table = runs_table(self._index, self._filter, is_grouped_by_labels=self._has_labels)
        inner = f"""SELECT {", ".join(columns)}, {RUN_COUNTS}, {summed_totals("runs")}
                    FROM {table} WHERE {where.sql} {group_by}"""
        keys = [self._label_or(position, f"sums.key{position}") for position in range(len(self._by))]
        return f"""SELECT {", ".join(keys)}, runs, failed, input, output, cached, usd, saved, gaps, calls
                   FROM ({inner}) AS sums {self._label_joins("sums")} WHERE runs > 0"""

    def _of_lines(self, tables: str, where: Condition) -> str:
        self._parameters |= where.parameters
        keys = []
        for position, each in enumerate(self._by):
            expression = "" if is_by_label(each) else self._expression_for_lines(each)
            keys.append(self._label_or(position, expression))
        numbers = ", ".join(str(position + 1) for position in range(len(keys)))
        return f"""SELECT {", ".join(keys)}, count(DISTINCT runs.n) AS runs,
                   count(DISTINCT CASE WHEN runs.bucket != 'ok' THEN runs.n END) AS failed, {summed_totals("lines")}
                   FROM {tables} {self._label_joins("lines")} WHERE {where.sql} GROUP BY {numbers}"""

    def _is_one_period(self, by: str) -> bool:
        return is_by_time(by) and len(self.period_starts[by]) == 1

    def _label_or(self, position: int, expression: str) -> str:
        if is_by_label(self._by[position]):
            expression = f"label{position}.value"
        return f"{expression} AS key{position}"

    def _label_joins(self, table: str) -> str:
        aliases = [f"label{position}" for position, each in enumerate(self._by) if is_by_label(each)]
        return " ".join(
            f"LEFT JOIN labels AS {alias} ON {alias}.label_set = {table}.labels AND {alias}.key = :{alias}"
            for alias in aliases
        )

    def _expression_for_runs(self, by: str) -> str:
        grouping = _GROUPINGS[by]
        return self._key_from(by, f"runs.{grouping.run_column or grouping.column}")

    def _expression_for_lines(self, by: str) -> str:
        grouping = _GROUPINGS[by]
        if is_by_time(by) and grouping.table == "runs":
            return self._key_from(by, "coalesce(runs.start, lines.time)")
        return self._key_from(by, f"{grouping.table}.{grouping.column}")

    def _key_from(self, by: str, column: str) -> str:
        if not is_by_time(by):
            return column
        return _period_of(column, self.period_starts[by], self.period_starts[by])

    def _find_periods(self, grouping: _Grouping) -> list[int]:
        """The starts of the periods that may have something in them, oldest first. SQLite knows no time zones."""
        assert grouping.start_of_period is not None
        query = """SELECT max(time) AS time FROM (
                       SELECT max(time) AS time FROM lines WHERE time < :before
                       UNION ALL SELECT max(start) FROM runs WHERE start < :before
                   ) AS latest"""
        oldest = self._index.earliest_start(self._filter)
        starts: list[int] = []
        before = NO_LIMIT
        while before > oldest:
            time = self._index.db.execute(query, {"before": before}).fetchone()["time"]
            if time is None:
                break
            before = int(grouping.start_of_period(_local_time(time)).timestamp()) * 10**9
            starts.append(before)
        return starts[::-1] or [0]


def _period_of(time: str, starts: list[int], values: list[int]) -> str:
    """An SQL expression for the value of the period that `time` is in. It is a binary search."""
    if len(starts) == 1:
        return f"CAST({values[0]} AS BIGINT)"
    middle = len(starts) // 2
    earlier = _period_of(time, starts[:middle], values[:middle])
    later = _period_of(time, starts[middle:], values[middle:])
    return f"CASE WHEN {time} < {starts[middle]} THEN {earlier} ELSE {later} END"


def _local_time(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).astimezone()
