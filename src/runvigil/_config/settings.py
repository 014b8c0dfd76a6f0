"""Which settings there are, and their defaults."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypedDict

from runvigil._config.budgets import SharedBudget
from runvigil._config.parsers import SettingsError

Content = Literal["none", "preview", "full"]
Money = Decimal | float | str

DEFAULT_MAX_SIZE = 2**30  # bytes
DEFAULT_MAX_AGE = 14 * 86400.0  # seconds
DEFAULT_BILL_MAX_AGE = 400 * 86400.0

# The home of a user who has no home folder. Nothing can be created under the null device.
_NO_HOME = Path(os.devnull, "runvigil")


@dataclass(frozen=True, slots=True)
class UserPrice:
    """The user's own prices for a model, in dollars a million tokens.

    A cache rate left out is the input rate, and a 1-hour rate left out is that of other writes.
    """

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None


class Options(TypedDict, total=False):
    """The keyword options of `install()`, `RunProcessor()` and `capture()`.

    An option that is left out, or is None, comes from the variable `RUNVIGIL_` and its name in capitals, then from
    `runvigil.toml`, then from its default. A wrong value raises `SettingsError`.

    Attributes:
        content: How much of each input and output is kept: "preview" (the default), "full" or "none".
        mask: A function that is given each text, after the built-in masks, and returns what may be kept of it.
        token_budget: The tokens that one run may use. By default there is no limit.
        cost_budget: The dollars that one run may cost. By default there is no limit.
        enforce_budget: Raise `BudgetExceeded` before the next model call of a run that is over budget. Off by default.
        meter: Read the usage of each model request in the HTTP client, and enforce budgets there. Off by default.
        labels: For every run and call of the process: `{"env": "prod"}`, or as text, "env=prod,version=2".
        label_from: Keys to take labels from, in span attributes, resource attributes and baggage. Any caller can send
            baggage, so name only keys that callers may choose.
        metric_labels: The labels that the metrics carry too. By default none.
        budgets: Limits that all runs share, by name: `{"daily": {"limit": 5, "period": "day", "per": "tenant"}}`. A
            budget may also have `limits`, `action` and `timezone`. They need `install()`.
        budgets_url: A Redis server, through which several machines share those. By default one home shares them.
        budgets_fail: Whether a call passes if that store does not answer: "open" (the default) or "closed".
        timezone: Where their periods are counted, such as "Europe/Paris". The default is UTC.
        detectors_off: The kinds of warning and note that are not wanted, such as `["cache_miss"]`.
        rates: Your own dollars a million tokens, by model: `{"my-model": {"input": 0.5, "output": 1.5}}`. A model may
            also have `cache_read`, `cache_write` and `cache_write_1h`.
        input_price_per_m: Dollars a million input tokens, for a call whose model has no known price.
        output_price_per_m: The same for output tokens.
        cached_input_price_per_m: The same for input that was read from the prompt cache.
        home: The folder for the journal, the bill and checkpoints. By default it is in the user's state folder.
        journal: Write runs to the home as they happen, so that they outlive a crash or an outage. On by default.
        max_size: How large the journal may grow, such as "500MB". The default is "1GiB".
        max_age: How long runs are kept, such as "30d". The default is "14d". Give the unit: a number is seconds.
        bill_max_age: How long the figures, labels and scores of runs are kept. The default is "400d".
            For all three, a home keeps the most that any process has asked for, until `runvigil retention` lowers it.
        store: A PostgreSQL database, as a URL, which reports, `spend()` and the receiver use in place of the home's
            SQLite. An agent never writes to it.
        heartbeat: How often to report each open run to a receiver, such as "15s". Off by default.
        metrics: Record OpenTelemetry metrics. On by default.
        sigterm: Handle SIGTERM, to end and export open runs before the process stops. On by default.
        origin: "demo" or "probe", to set this process's runs apart from real ones.
    """

    content: Content | None
    mask: Callable[[str], str] | None
    token_budget: int | None
    cost_budget: Money | None
    enforce_budget: bool | None
    meter: bool | None
    labels: Mapping[str, object] | str | None
    label_from: Sequence[str] | None
    metric_labels: Sequence[str] | None
    budgets: Mapping[str, Mapping[str, Any]] | None
    budgets_url: str | None
    budgets_fail: Literal["open", "closed"] | None
    timezone: str | None
    detectors_off: Sequence[str] | None
    rates: Mapping[str, Mapping[str, Money]] | None
    input_price_per_m: Money | None
    output_price_per_m: Money | None
    cached_input_price_per_m: Money | None
    home: str | os.PathLike[str] | None
    journal: bool | None
    max_size: int | str | None
    max_age: float | str | None
    bill_max_age: float | str | None
    store: str | None
    heartbeat: float | str | None
    metrics: bool | None
    sigterm: bool | None
    origin: Literal["demo", "probe"] | None


def _default_home() -> Path:
    """The user's state folder. A container's user often has neither HOME nor an entry in the password file."""
    import platformdirs

    try:
        home = platformdirs.user_state_path("runvigil")
    except RuntimeError:
        return _NO_HOME
    if not home.is_absolute():  # older versions of platformdirs return the path with its "~"
        return _NO_HOME
    return home


@dataclass(frozen=True)
class Settings:
    """The parsed value of every option. `Options` says what each means."""

    content: Content = "preview"
    mask: Callable[[str], str] | None = None
    token_budget: int | None = None
    cost_budget: Decimal | None = None
    enforce_budget: bool = False
    meter: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    label_from: tuple[str, ...] = ()
    metric_labels: tuple[str, ...] = ()
    budgets: Mapping[str, SharedBudget] = field(default_factory=dict)
    budgets_url: str | None = field(default=None, repr=False)
    budgets_fail: Literal["open", "closed"] = "open"
    timezone: tzinfo | None = None
    detectors_off: tuple[str, ...] = ()
    rates: Mapping[str, UserPrice] = field(default_factory=dict)
    input_price_per_m: Decimal | None = None
    output_price_per_m: Decimal | None = None
    cached_input_price_per_m: Decimal | None = None
    home: Path = field(default_factory=_default_home)
    journal: bool = True
    max_size: int = DEFAULT_MAX_SIZE
    max_age: float = DEFAULT_MAX_AGE
    bill_max_age: float = DEFAULT_BILL_MAX_AGE
    store: str | None = field(default=None, repr=False)
    heartbeat: float | None = None
    metrics: bool = True
    sigterm: bool = True
    origin: Literal["demo", "probe"] | None = None

    # The names of the settings that the user gave. It is not a field, since every field is a setting.
    given: InitVar[frozenset[str]] = frozenset()

    def __post_init__(self, given: frozenset[str]) -> None:
        object.__setattr__(self, "given", given)  # under the same name, where `dataclasses.replace` looks for it

    def was_chosen(self, name: str) -> bool:
        """Whether the user gave this setting. A mere default must not override what another process chose."""
        given: frozenset[str] = self.given  # type: ignore[attr-defined]
        return name in given or getattr(self, name) != getattr(Settings, name)

    @property
    def has_home(self) -> bool:
        """False if no home was given and the user has no home folder. `home` is then a path that cannot be created."""
        return self.home != _NO_HOME

    def require_home(self) -> Path:
        """The home, for code that cannot work without one.

        Raises:
            SettingsError: There is none.
        """
        if not self.has_home:
            raise SettingsError("this user has no home folder; set RUNVIGIL_HOME to a folder for runvigil's files")
        return self.home
