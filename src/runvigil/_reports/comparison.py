"""Two sets of runs side by side: what each cost, why they differ, and whether that is more than chance."""

import itertools
import math
import statistics
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from typing import Literal, NamedTuple

from runvigil._config import SettingsError
from runvigil._index import cost_queries
from runvigil._index.errors import NotFoundError
from runvigil._index.filter_terms import parse_label
from runvigil._index.filters import RunFilter
from runvigil._index.store import Index
from runvigil._index.types import CostGroup, Totals
from runvigil._reports.costs import for_bill
from runvigil._text import encodable

MIN_RUNS = 30  # on each side. With fewer, the normal distribution says too little about a mean of skewed costs

_SIGNIFICANT_Z = 1.96  # chance alone gives a larger difference once in 20 times
_DAYS_AGO = {"today": 0, "yesterday": 1}

Verdict = Literal["higher", "lower", "no clear difference", "too few runs"]


class Sample(NamedTuple):
    size: int
    mean: float
    variance: float


@dataclass(frozen=True, slots=True)
class Side:
    group: CostGroup
    costs: Sample  # of each run that has ended, in picodollars
    failures: Sample  # of 1 for each of those that failed, and 0 for each other
    durations: tuple[float, float, float] | None  # the mean, the median and the 95th percentile, in seconds
    scores: dict[str, tuple[float, int]]  # each one's mean and count


class CostChange(NamedTuple):
    """B's dollars less A's, and the five parts that add up to that."""

    total: float
    runs: float
    calls_per_run: float
    tokens_per_call: float
    cache: float
    rates: float


@dataclass(frozen=True, slots=True)
class Comparison:
    a: Side
    b: Side

    @property
    def cost_change(self) -> CostChange | None:
        """None if the cost of a side is unknown."""
        return _cost_change(self.a.group, self.b.group)

    @property
    def cost_per_run(self) -> Verdict:
        return _verdict(self.a.costs, self.b.costs)

    @property
    def failure_rate(self) -> Verdict:
        return _verdict(self.a.failures, self.b.failures)

    @property
    def has_enough_runs(self) -> bool:
        return self.cost_per_run != "too few runs"


def compare(index: Index, run_filter: RunFilter, a: str, b: str) -> Comparison:
    """Each side is `KEY=VALUE` of a label, `agent=NAME`, `session=ID` or `day=DATE`, among the runs of the filter.

    Raises:
        SettingsError: A side is none of those.
        NotFoundError: A side has no runs.
    """
    filters = [_narrowed(for_bill(run_filter), side) for side in (a, b)]
    return Comparison(_side(index, filters[0], a), _side(index, filters[1], b))


def _narrowed(run_filter: RunFilter, side: str) -> RunFilter:
    key, _, value = side.partition("=")
    if key == "agent" and value:
        return replace(run_filter, agent=encodable(value))
    if key == "session" and value:
        return replace(run_filter, session=encodable(value))
    if key == "day":
        day = _parse_day(value)
        return replace(run_filter, since=_midnight(day), until=_midnight(day + timedelta(days=1)))
    label = parse_label("a side", side.removeprefix("label:"))
    others = [term for term in run_filter.labels if term.key != label.key]
    return replace(run_filter, labels=(*others, label))


def _parse_day(text: str) -> date:
    if text in _DAYS_AGO:
        return datetime.now().astimezone().date() - timedelta(days=_DAYS_AGO[text])
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = date.min
    if not 1970 < day.year < 2260:
        raise SettingsError(f'day must be a date such as 2026-12-24, or today or yesterday, got "{text[:200]}"')
    return day


def _midnight(day: date) -> int:
    return int(datetime.combine(day, time.min).timestamp()) * 10**9


def _side(index: Index, run_filter: RunFilter, name: str) -> Side:
    figures = cost_queries.figures_of_runs(index, run_filter)
    totals = figures.totals
    if not figures.runs:
        raise NotFoundError(f'no run has "{name[:200]}"; `runvigil costs --by label:KEY` lists the values of a label')
    if index.lost_until(run_filter) is not None:
        totals = totals.as_incomplete()
    durations = None
    if ordered := sorted(figures.nanoseconds):
        slow = ordered[math.ceil(len(ordered) * 0.95) - 1]
        durations = statistics.fmean(ordered) / 1e9, statistics.median(ordered) / 1e9, slow / 1e9
    group = CostGroup((name,), totals, figures.runs, figures.failed)
    failures = _sample_of_flags(figures.failed, len(ordered))
    return Side(group, _sample(figures.picodollars), failures, durations, cost_queries.mean_scores(index, run_filter))


def _sample(values: list[float]) -> Sample:
    if not values:
        return Sample(0, 0, 0)
    mean = statistics.fmean(values)
    squares = math.dist(values, [mean] * len(values)) ** 2
    return Sample(len(values), mean, squares / max(len(values) - 1, 1))


def _sample_of_flags(ones: int, size: int) -> Sample:
    """Of `size` values that are each 1 or 0."""
    if not size:
        return Sample(0, 0, 0)
    mean = ones / size
    return Sample(size, mean, ones * (1 - mean) / max(size - 1, 1))


def _verdict(a: Sample, b: Sample) -> Verdict:
    """Whether B's mean is higher or lower than A's, by Welch's test."""
    if min(a.size, b.size) < MIN_RUNS:
        return "too few runs"
    standard_error = math.sqrt(a.variance / a.size + b.variance / b.size)
    if abs(b.mean - a.mean) <= _SIGNIFICANT_Z * standard_error:
        return "no clear difference"
    return "higher" if b.mean > a.mean else "lower"


def _cost_change(a: CostGroup, b: CostGroup) -> CostChange | None:
    """A cost is the product of five factors. Each part is what changing one more of them from A's to B's adds."""
    if a.totals.usd is None or b.totals.usd is None:
        return None
    cost_of_a = Fraction(a.totals.usd)
    cost_of_b = Fraction(b.totals.usd)
    costs = [cost_of_a]
    for factor_of_a, factor_of_b in zip(_factors(a.runs, a.totals), _factors(b.runs, b.totals), strict=True):
        ratio = factor_of_b / factor_of_a if factor_of_a and factor_of_b is not None else 1
        costs.append(costs[-1] * ratio)
    costs.append(cost_of_b)  # the fifth factor is the price of a token without the cache
    parts = [float(after - before) for before, after in itertools.pairwise(costs)]
    return CostChange(float(cost_of_b - cost_of_a), *parts)


def _factors(runs: int, totals: Totals) -> list[Fraction | None]:
    """The runs, the calls of a run, the tokens of a call, and the share of the price that the cache left to pay."""
    usd = Fraction(totals.usd or 0)
    without_cache = usd + Fraction(totals.saved_usd or 0)
    calls = totals.calls or 0
    return [Fraction(runs), _ratio(calls, runs), _ratio(totals.tokens or 0, calls), _ratio(usd, without_cache)]


def _ratio(part: Fraction | int, whole: Fraction | int) -> Fraction | None:
    return Fraction(part) / whole if whole else None
