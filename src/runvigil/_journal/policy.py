"""How much a home keeps. That belongs to the home, since any process that uses it may be the one to delete.

The record is a folder of empty files, `retention/`. Processes only ever add names to it, so they need no lock:

    LIMIT.asked.N    a process was given this limit, such as max_age, in seconds or bytes. The largest counts
    LIMIT.set.N      `runvigil retention` has put this limit in place of the default
    hold.TIME.NAME   until TIME, nothing goes that the processes up to NAME wrote
    recorded         every process that wrote here after this file was made has left its limits
"""

import math
import time
from pathlib import Path
from typing import Literal, get_args

import msgspec

from runvigil._config import Settings
from runvigil._config.settings import DEFAULT_BILL_MAX_AGE
from runvigil._formatting import duration_in_prose, size_in_prose, time_in_prose
from runvigil._journal.layout import names_in

Limit = Literal["max_age", "max_size", "bill_max_age"]

# The first release left no record of its limits. This gives even a monthly job the time to run, and to state its own.
HOLD_SECONDS = 35 * 86400

_FOLDER = "retention"
_RECORDED = "recorded"


class Hold(msgspec.Struct, frozen=True):
    """Protects the files that are older than the home's record.

    Attributes:
        until: a Unix time.
        last_process: the name of the newest process that it covers. Names sort by their process's start.
    """

    until: int
    last_process: str


class RetentionPolicy(msgspec.Struct, frozen=True):
    """The limits by which a process may delete, in seconds and bytes."""

    max_age: float
    max_size: int
    hold: Hold | None
    bill_max_age: float = DEFAULT_BILL_MAX_AGE

    def holds(self, process_name: str) -> bool:
        return self.hold is not None and process_name <= self.hold.last_process

    def __str__(self) -> str:
        limits = f"{duration_in_prose(self.max_age)}, within {size_in_prose(self.max_size)}"
        if self.hold is None:
            return limits
        return f"{limits}; and all that an earlier release wrote, until {time_in_prose(self.hold.until)}"


def read_policy(settings: Settings) -> RetentionPolicy:
    """The larger of the home's limits and this process's. It writes nothing."""
    home = settings.home
    names = names_in(home / _FOLDER)
    max_age = _limit_in_force(names, "max_age", settings)
    max_size = _limit_in_force(names, "max_size", settings)
    bill_max_age = _limit_in_force(names, "bill_max_age", settings)
    hold = _recorded_hold(names) if _RECORDED in names else _new_hold(home)
    return RetentionPolicy(max_age, int(max_size), hold, bill_max_age)


def record_limits(settings: Settings) -> None:
    """Tell the home what this process was asked to keep. Call it before writing there, and before deleting."""
    folder = _open_record(settings.home)
    names = names_in(folder)
    for limit in get_args(Limit):
        if settings.was_chosen(limit):
            _ask(folder, names, limit, getattr(settings, limit))


def set_limit(home: Path, limit: Limit, value: float) -> None:
    """Replace whatever has been asked for. Setting the age also ends a hold."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = _open_record(home)
    new_name = f"{limit}.set.{math.ceil(value)}"
    (folder / new_name).touch(0o600)
    for name in names_in(folder):
        is_replaced = name.startswith(f"{limit}.") and name != new_name
        ends_hold = limit == "max_age" and name.startswith("hold.")
        if is_replaced or ends_hold:
            (folder / name).unlink(missing_ok=True)


def _limit_in_force(names: list[str], limit: Limit, settings: Settings) -> float:
    set_on_purpose = _values(names, f"{limit}.set.")
    candidates: list[float] = [*set_on_purpose, *_values(names, f"{limit}.asked.")]
    if settings.was_chosen(limit) or not set_on_purpose:
        candidates.append(getattr(settings, limit))
    return max(candidates)


def _ask(folder: Path, names: list[str], limit: Limit, value: float) -> None:
    recorded = _values(names, f"{limit}.set.") + _values(names, f"{limit}.asked.")
    if value > max(recorded, default=0):
        (folder / f"{limit}.asked.{math.ceil(value)}").touch(0o600)


def _values(names: list[str], prefix: str) -> list[int]:
    endings = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    return [int(ending) for ending in endings if ending.isdecimal()]


def _open_record(home: Path) -> Path:
    folder = home / _FOLDER
    if (folder / _RECORDED).exists():
        return folder
    hold = _new_hold(home)
    folder.mkdir(mode=0o700, exist_ok=True)
    # Look again: if another process has begun the record meanwhile, the files that we saw may be its own.
    if hold is not None and not (folder / _RECORDED).exists():
        (folder / f"hold.{hold.until}.{hold.last_process}").touch(0o600)
    (folder / _RECORDED).touch(0o600)
    return folder


def _new_hold(home: Path) -> Hold | None:
    processes = [name.partition(".")[0] for name in names_in(home / "history") + names_in(home / "processes")]
    if not processes:
        return None
    return Hold(int(time.time()) + HOLD_SECONDS, max(processes))


def _recorded_hold(names: list[str]) -> Hold | None:
    for name in sorted(names, reverse=True):
        kind, _, rest = name.partition(".")
        until, _, last_process = rest.partition(".")
        if kind == "hold" and until.isdecimal() and int(until) > time.time():
            return Hold(int(until), last_process)
    return None
