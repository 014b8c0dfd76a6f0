"""Opens the runs that a report reads: those of the store, or those in Jaeger."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from runvigil._config import Settings
from runvigil._fleet.stores import open_store
from runvigil._index.database import raise_note
from runvigil._index.filters import RunFilter
from runvigil._index.schema import LOST_UNTIL
from runvigil._index.store import Index
from runvigil._index.types import ORIGINS
from runvigil._reports.jaeger_address import JaegerAddress

# Beyond these the wait is long enough to tell the user of it.
_LONG_INDEXING = 8 * 2**20  # bytes
_LONG_READING = 500  # traces


def open_source(
    settings: Settings,
    jaeger: JaegerAddress | None,
    since: int | None,
    show_progress: Callable[[str], None] = lambda text: None,
) -> AbstractContextManager[Index]:
    """An index of the store, or a temporary one of the traces that `jaeger` has from `since` on.

    During a long wait, `show_progress` is called with a line that says how far it has got.
    """

    def on_indexed(done_bytes: int, total_bytes: int) -> None:
        if total_bytes > _LONG_INDEXING:
            show_progress(f"Indexing {total_bytes / 1e6:,.0f} MB of new history: {done_bytes / total_bytes:.0%}")

    def on_fetched(traces: int) -> None:
        if traces > _LONG_READING:
            show_progress(f"Reading Jaeger: {traces:,} traces so far")

    if jaeger is None:
        if settings.store is None:
            from runvigil._journal import recovery  # a report from a store starts without the dialects

            recovery.close_dead(settings.require_home())
        return open_store(settings, on_indexed)
    return _open_jaeger(settings, jaeger, since, on_fetched)


@contextmanager
def _open_jaeger(
    settings: Settings, jaeger: JaegerAddress, since: int | None, on_fetched: Callable[[int], None]
) -> Iterator[Index]:
    # Imported here, so that a local report starts without an HTTP client.
    from runvigil._fleet.batches import temporary_index
    from runvigil._reports.jaeger import MAX_YEARS, earliest_start, read_traces

    earliest = earliest_start()
    first = max(since or 0, earliest)
    with temporary_index(read_traces(jaeger, first, on_fetched), settings) as index:
        if first == earliest:
            index.problems.append(f"Jaeger was asked for the last {MAX_YEARS} years only. A later --since is quicker.")
        if since is not None and since < earliest:  # the period that the user named is not covered
            raise_note(index.db, LOST_UNTIL, earliest)
        yield index


def with_default_origins(index: Index, run_filter: RunFilter) -> RunFilter:
    """If the user named no origin, choose real runs, and the demo's too for as long as there are no real ones."""
    if run_filter.origins:
        return run_filter
    if index.has_origin("real"):
        return replace(run_filter, origins=("real",))
    return replace(run_filter, origins=("real", "demo"))


def with_any_origin(run_filter: RunFilter) -> RunFilter:
    """If the user named no origin, choose all. A run that is asked for by its id is wanted, whatever made it."""
    return replace(run_filter, origins=run_filter.origins or ORIGINS)
