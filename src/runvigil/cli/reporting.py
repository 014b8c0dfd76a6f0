"""What the report commands share: their options, and opening the runs that those choose."""

import atexit
import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import click

from runvigil._config import Settings, load_settings
from runvigil._config.fleet import parse_store_url
from runvigil._formatting import time_in_prose
from runvigil._index.errors import ReportError
from runvigil._index.filters import FILTER_OPTIONS, FilterOption, RunFilter
from runvigil._index.store import Index
from runvigil._index.types import ORIGINS
from runvigil._reports.jaeger_address import JaegerAddress, parse_address
from runvigil._reports.sources import open_source, with_any_origin, with_default_origins
from runvigil.cli import CommandError
from runvigil.cli.render import console

Command = Callable[..., None]

_DEFAULT_LIMIT = 20
_DEFAULT_JSON_LIMIT = 1000
_MAX_LIMIT = 2**62  # with an offset added, it still fits SQLite's integers

jaeger_option = click.option("--jaeger", metavar="URL", help="Read from this Jaeger, not from the local store.")
store_option = click.option(
    "--store", metavar="URL", help="Use this PostgreSQL database in place of the home's SQLite. Also RUNVIGIL_STORE."
)
limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"List at most N; 0 lists all.  [default: {_DEFAULT_LIMIT}, in JSON {_DEFAULT_JSON_LIMIT}]",
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@dataclass(frozen=True, slots=True)
class ReportRequest:
    """The options that every report takes."""

    run_filter: RunFilter
    settings: Settings
    jaeger: JaegerAddress | None
    as_json: bool

    def limit(self, given: int | None) -> int | None:
        """How many items to list, given the value of `--limit`. None means all."""
        if given is None:
            return _DEFAULT_JSON_LIMIT if self.as_json else _DEFAULT_LIMIT
        if given == 0:
            return None
        return min(given, _MAX_LIMIT)

    @contextmanager
    def open(self, *, by_id: bool = False) -> Iterator[tuple[Index, RunFilter]]:
        """Yield the index, and the filter with its origins settled. A ReportError in the block ends the command.

        Args:
            by_id: The user named runs by their ids, so runs of any origin are found by default.
        """
        atexit.register(gc.freeze)  # collecting every module's garbage at exit takes a seventh of a quick report's time
        run_filter = with_any_origin(self.run_filter) if by_id else self.run_filter
        progress = console.ProgressLine()
        try:
            with open_source(self.settings, self.jaeger, run_filter.since, progress.show) as index:
                progress.clear()
                for problem in index.problems:
                    console.note(problem)
                yield index, with_default_origins(index, run_filter)
        except ReportError as error:
            progress.clear()
            raise CommandError(str(error)) from None

    def note_if_expired(self, index: Index, run_filter: RunFilter) -> None:
        """For a report that needs the history, and so lacks the runs that are only in the bill."""
        expired_until = index.expired_until(run_filter)
        if expired_until is not None:
            time = time_in_prose(expired_until / 1e9, zone=None)
            console.note(f"Incomplete: runs up to {time} may have expired. `runvigil costs` has what is left of them.")

    def explain_no_runs(self, index: Index, run_filter: RunFilter) -> str:
        """Why the filter chose no run, and what to try."""
        for origin in ORIGINS:
            if index.count(replace(run_filter, origins=(origin,))):
                return f"Only {origin} runs match; --origin {origin} shows them."
        has_runs = any(index.has_origin(origin) for origin in ORIGINS)
        older_runs_not_fetched = self.jaeger is not None and bool(run_filter.since)
        if has_runs or older_runs_not_fetched:
            return "No runs match. `runvigil runs`, with no filter, lists the latest."
        if self.jaeger is not None:
            return f"Jaeger at {self.jaeger} has no runs yet. Set OTEL_EXPORTER_OTLP_ENDPOINT where the agent runs."
        if self.settings.store is not None:
            return f"No runs in {index.name} yet. Send spans to `runvigil serve --receive` with the same store."
        return (
            f"No runs in {index.name} yet. Try `runvigil demo`, call `runvigil.install()` in your agent, "
            "or record an event stream with `runvigil ingest FILE`."
        )


def report_options(command: Command) -> Command:
    """Add the options that every report takes, and pass them to `command` as a `ReportRequest`, its first argument."""

    @functools.wraps(command)
    def with_request(store: str | None, jaeger: str | None, as_json: bool, **arguments: Any) -> None:
        filters = {option.name: arguments.pop(option.name) for option in FILTER_OPTIONS}
        run_filter = RunFilter.parse({name: _as_tuple(value) for name, value in filters.items()}, _flag_for)
        settings = settings_with_store(store, jaeger)
        command(ReportRequest(run_filter, settings, parse_jaeger_option(jaeger), as_json), **arguments)

    options = [_click_option(option) for option in FILTER_OPTIONS] + [store_option, jaeger_option, _json_option]
    decorated: Command = with_request
    for option in reversed(options):  # as stacked decorators are applied
        decorated = option(decorated)
    return decorated


def settings_with_store(store: str | None, jaeger: str | None = None) -> Settings:
    """The arguments are the values of the two flags. `--jaeger` wins over a store that the environment names."""
    if store is None:
        return load_settings()
    if jaeger is not None:
        raise CommandError("--store and --jaeger are two places to read from; give one of them")
    return load_settings({"store": parse_store_url("--store", store)})


def parse_jaeger_option(url: str | None) -> JaegerAddress | None:
    return None if url is None else parse_address("--jaeger", url)


def _click_option(option: FilterOption) -> Callable[[Command], Command]:
    value_type = click.Choice(option.choices) if option.choices else None
    return click.option(
        _flag_for(option.name), type=value_type, metavar=option.metavar, multiple=option.repeatable, help=option.help
    )


def _flag_for(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_tuple(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """Click gives a tuple only for an option that is repeatable."""
    if value is None:
        return ()
    if isinstance(value, str):
        return (value,)
    return value
