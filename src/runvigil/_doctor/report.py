"""The document of `runvigil doctor`, and the order of its checks.

Each check is in a file of its own. It returns its section of the document, and appends what is wrong to `problems`.
What is only worth knowing goes to `warnings`, and leaves the exit status alone.
"""

from importlib.metadata import version

import msgspec

from runvigil._config import Settings
from runvigil._config.description import Shown
from runvigil._doctor.agents import Agent, check_agents
from runvigil._doctor.budgets import check_budgets
from runvigil._doctor.export import ExportOff, ExportOn, check_export
from runvigil._doctor.prices import Prices, check_prices
from runvigil._doctor.settings import check_settings
from runvigil._doctor.store import Store, UnusableStore, check_store


class DoctorReport(msgspec.Struct):
    """The document of `runvigil doctor --json`. The field names here are its keys."""

    versions: dict[str, str]
    settings: dict[str, Shown]
    export: ExportOn | ExportOff
    store: Store | UnusableStore
    prices: Prices
    agents: list[Agent]
    warnings: list[str]
    problems: list[str]


def run_checks(settings: Settings) -> DoctorReport:
    """Check the settings, the endpoints and the store.

    Raises:
        SettingsError: A standard exporter variable is wrong.
    """
    problems: list[str] = []
    warnings: list[str] = []
    versions = {name: version(name) for name in ("runvigil", "opentelemetry-sdk", "genai-prices")}
    shown_settings = check_settings(settings, problems, warnings)
    export = check_export(problems)
    store = check_store(settings, export, problems)
    agents = check_agents(settings, _tried_addresses(export, store), problems, warnings)
    check_budgets(settings, problems, warnings)
    prices = check_prices(problems)
    return DoctorReport(versions, shown_settings, export, store, prices, agents, warnings, problems)


def _tried_addresses(export: ExportOn | ExportOff, store: Store | UnusableStore) -> set[tuple[str, str]]:
    tried = set()
    if isinstance(export, ExportOn):
        tried.add((export.protocol, export.endpoint))
    if isinstance(store, Store):
        tried.update((each.protocol, each.endpoint) for each in store.destinations)
    return tried
