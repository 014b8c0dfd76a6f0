"""The bill as CSV. To add a column, give it a field in `_Row` and a value in `_row`."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from runvigil._formatting import rfc3339_microseconds
from runvigil._index.cost_queries import lines_of_run
from runvigil._index.filters import RunFilter
from runvigil._index.store import Index
from runvigil._index.types import UNATTRIBUTED, CostLine, RunSummary
from runvigil._reports import json_output
from runvigil._text import printable

# What a spreadsheet would not leave as text.
_NOT_TAKEN_FOR_TEXT = re.compile(
    r"""(?ix) \s* (?:
      [=+\-@＝＋－＠'].*                                # a formula
    | [\d.,:/%$()\s-]+ (?: e[+-]?\d+ | [ap]m )?         # a number, or a date or time in digits
    | (?=.*\d) [\d\s/-]* (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)
      (?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)? [\d\s,/-]*   # a date with a month's name
    | true | false
    )"""
)


class _Row(NamedTuple):
    """The fields' names are the header."""

    time: str
    session: str
    run: str
    agent: str
    bucket: str
    type: str
    model: str
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost_usd: str
    saved_by_cache_usd: str
    complete: str
    price_source: str
    incomplete_reason: str
    trace_id: str
    labels: str  # a JSON object
    calls: int | None  # more than 1 where the run has expired, and like calls share a row


class _RunCells(NamedTuple):
    """The cells that all rows of one run share. They are empty for a call outside any run."""

    session: str = ""
    id: str = ""
    agent: str = ""
    bucket: str = ""
    trace_id: str = ""


def csv_lines(
    index: Index, run_filter: RunFilter, runs: Iterable[RunSummary], outside_runs: Iterable[CostLine]
) -> Iterator[str]:
    """The header, and then a row for each model call: those of `runs` first."""
    yield _encode(_Row._fields)
    for run in runs:
        cells = _RunCells(
            session=_text(run.session),
            id=_text(run.id),
            agent=_text(run.agent),
            bucket=_text(run.bucket_or_open),
            trace_id=_text(run.trace_id),
        )
        for line in lines_of_run(index, run, run_filter) or [_no_call_seen(run)]:
            yield _encode(_row(cells, line))
    for line in outside_runs:
        yield _encode(_row(_RunCells(), line))


def _no_call_seen(run: RunSummary) -> CostLine:
    """A run with no call on record still gets a row, marked incomplete, so that it is not taken for free."""
    if run.totals.complete and not run.totals.calls:  # a budget refused its first call, so it was free
        return CostLine(run.start, UNATTRIBUTED, "", None, None, None, run.totals, run.labels)
    return CostLine(
        run.start,
        "unseen",
        "",
        source=None,
        error=None,
        incomplete_reason="unseen",
        totals=run.totals,
        labels=run.labels,
    )


def _row(run: _RunCells, line: CostLine) -> _Row:
    complete = "no" if line.incomplete_reason else "yes"
    return _Row(
        time=rfc3339_microseconds(line.time),
        session=run.session,
        run=run.id,
        agent=run.agent,
        bucket=run.bucket,
        type=line.kind,
        model=_text(line.model),
        input_tokens=line.totals.input_tokens,
        output_tokens=line.totals.output_tokens,
        cached_tokens=line.totals.cached_tokens,
        cost_usd=_number(line.totals.usd),
        saved_by_cache_usd=_number(line.totals.saved_usd),
        complete=complete,
        price_source=_text(line.source),
        incomplete_reason=line.incomplete_reason or "",
        trace_id=run.trace_id,
        labels=_labels(line.labels),
        calls=line.totals.calls,
    )


def _labels(labels: Mapping[str, str]) -> str:
    if not labels:
        return ""
    return json_output.encode(dict(labels)).decode()


def _number(value: Decimal | None) -> str:
    return "" if value is None else f"{value:f}"


def _text(value: str | None) -> str:
    """A leading apostrophe makes a spreadsheet keep a cell as text."""
    text = printable(value or "")
    return f"'{text}" if _NOT_TAKEN_FOR_TEXT.fullmatch(text) else text


def _encode(cells: Iterable[object]) -> str:
    line = io.StringIO()
    # Every cell is quoted, since a spreadsheet may be set to split a line at a semicolon too.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()
