"""One check: read the journal and the index, and report what the rules find."""

import json
import time
from contextlib import suppress

from runvigil._alerts.findings import Finding, Severity
from runvigil._alerts.reporter import FindingReporter
from runvigil._budgets.opening import current_pots
from runvigil._budgets.pots import Pot
from runvigil._budgets.store import StoreError
from runvigil._config import Settings
from runvigil._fleet.stores import open_store
from runvigil._guard import warn_once
from runvigil._index.errors import ReportError
from runvigil._index.scores import scores_since
from runvigil._index.store import Index
from runvigil._index.types import Totals, sum_totals
from runvigil._liveness.diagnosis import Diagnosis, read_diagnosis
from runvigil._model.hosts import host_name
from runvigil._state import StateStore
from runvigil._text import printable
from runvigil._watchdog import queries
from runvigil._watchdog.budgets import judge_pot, labels_of_pot, start_of_period
from runvigil._watchdog.config import Rules, WatchdogConfig
from runvigil._watchdog.ended_runs import EndedRuns
from runvigil._watchdog.heartbeats import judge_receivers
from runvigil._watchdog.rules import (
    LastSuccess,
    Spenders,
    is_overspent,
    judge_schedule,
    judge_score,
    judge_spending,
    start_of_day,
)
from runvigil._watchdog.stalls import OpenRuns

_SCORE_LOOK_BACK = 86400.0  # seconds


class Checks:
    """Several watchdogs can share a home, so each clears only the findings that its own rules cover."""

    def __init__(
        self, settings: Settings, config: WatchdogConfig, state: StateStore, reporter: FindingReporter
    ) -> None:
        self.completed = False  # whether the last check could read the finished runs
        home = settings.require_home()
        self._settings = settings
        self._config = config
        self._state = state
        self._reporter = reporter
        self._open_runs = OpenRuns(home, reads_journals=settings.store is None)
        # Watchdogs on other machines cannot see this one's files, and must not clear what it has found in them.
        self._machine = "" if settings.store is None else f" {host_name()}"
        # What a watchdog stores and reports for some labels is apart from what one for others does.
        self._scope = f" {json.dumps(sorted(config.label))}" if config.label else ""
        self._cursor_key = _cursor_key(config, reporter.dispatcher.channel_ids) + self._scope
        self.ended_runs = EndedRuns(home, config, state, reporter, self._cursor_key)
        # A long run takes long to read, so each is read once for as long as its finding stands.
        self._diagnoses: dict[tuple[str, str], Diagnosis] = {}
        self._spenders: dict[tuple[str, bool], Spenders] = {}  # likewise, by pot and by whether it is at its limit

    def run(self) -> list[Finding]:
        """Return the stateful findings that hold now, and the runs that have died or failed since the last check."""
        now = time.time()
        findings = self._check_open_runs(now)
        journal_problems = list(self._open_runs.problems)
        index_error = None
        self.completed = False
        try:
            with open_store(self._settings) as index:
                findings += self.ended_runs.check(index, now, lambda: self._clear_ended_stalls(index))
                findings += self._check_scores(index, now)
                findings += self._check_schedules(index, now)
                findings += self._check_spending(index, now)
                findings += self._check_receivers(index)
                journal_problems += index.problems
            self.completed = True
            self._reporter.dispatcher.close_incidents()
        except (ReportError, OSError) as error:
            index_error = error

        unreadable = []
        try:
            findings += self._check_budgets(now)
        except StoreError as error:
            unreadable.append(_unreadable("budgets", "warning", f"The budgets cannot be checked: {error}"))
        if journal_problems:
            unreadable.append(_unreadable("journal", "warning", journal_problems[0]))
        if index_error is not None:
            unreadable.append(_unreadable("index", "critical", f"Only stalls and probes can be checked: {index_error}"))
        self._reporter.update(f"watchdog{self._machine}", unreadable)
        return findings + unreadable

    def _check_receivers(self, index: Index) -> list[Finding]:
        if self._settings.store is None:  # a home has its own runs, with or without a receiver
            return []
        findings = judge_receivers(index)
        self._reporter.update("receivers", findings)
        return findings

    def _check_budgets(self, now: float) -> list[Finding]:
        findings = []
        known = self._spenders
        self._spenders = {}
        for state in current_pots(self._settings):
            if state.is_nearly_spent:
                key = (state.pot.id, state.is_at_limit)
                self._spenders[key] = known.get(key) or self._spenders_of(state.pot)
                findings += judge_pot(state, self._spenders[key], now)
        are_shared = self._settings.budgets_url is not None
        self._reporter.update("budgets" if are_shared else f"budgets{self._machine}", findings)
        return findings

    def _spenders_of(self, pot: Pot) -> Spenders:
        since = start_of_period(pot, self._settings)
        if since is None:
            return Spenders()
        labels = labels_of_pot(pot)
        with suppress(ReportError, OSError), open_store(self._settings) as index:  # `run` reports a broken index
            by_agent = index.spending(int(since * 1e9), labels)
            return Spenders(by_agent, queries.costliest_run(index, None, labels, since))
        return Spenders()

    def _check_open_runs(self, now: float) -> list[Finding]:
        self._open_runs.read()
        judged = None
        with suppress(ReportError, OSError), open_store(self._settings) as index:  # `run` reports a broken index
            self._open_runs.read_index(index)
            judged = self._judge_open_runs(index, now)
        if judged is None and self._settings.store is not None:
            return []  # no open run can be seen, which clears no stall
        stalled, suspicious = judged or self._judge_open_runs(None, now)
        # A watchdog with a shorter limit may have reported a stall that ours does not see. It clears only on progress.
        self._reporter.update("stalled", stalled, keep=self._open_runs.stall_keys())
        if suspicious:
            self._reporter.update("suspicious", suspicious)
        return stalled + suspicious

    def _clear_ended_stalls(self, index: Index) -> None:
        """A run may have died since the open runs were read. A "cleared" after its death would read as a recovery."""
        self._open_runs.read()
        self._open_runs.read_index(index)
        self._reporter.update("stalled", [], keep=self._open_runs.stall_keys())

    def _judge_open_runs(self, index: Index | None, now: float) -> tuple[list[Finding], list[Finding]]:
        """The stalls and the warnings. Without an index, they have no diagnosis."""
        known = self._diagnoses
        self._diagnoses = {}

        def diagnose(run_id: str, occasion: str) -> Diagnosis:
            key = (run_id, occasion)
            if index is None:
                return Diagnosis()
            self._diagnoses[key] = known.get(key) or read_diagnosis(index, run_id)
            return self._diagnoses[key]

        stalled = self._open_runs.stalled(self._config, now, diagnose)
        return stalled, self._open_runs.suspicious(self._config, now, diagnose)

    def _check_scores(self, index: Index, now: float) -> list[Finding]:
        """A score may be indexed long after its time, so the whole last day is read, and what was judged is stored."""
        all_rules = (self._config.general, *self._config.agents.values())
        tests = {test for rules in all_rules for test in rules.score}
        if not tests:
            return []
        key = f"{self._cursor_key} {sorted(map(str, tests))}"
        reported = set(self._state.get("scores", key) or ())
        recent = []
        for run_key, score in scores_since(index.db, int((now - _SCORE_LOOK_BACK) * 1e9), tests):
            run = index.run(run_key)
            if run is not None and self._config.watches(run.labels):
                recent += judge_score(run, score, self._config.rules(run.agent))
        findings = [finding for finding in recent if finding.key not in reported]
        self._reporter.update("scores", findings)
        if (keys := {finding.key for finding in recent}) != reported:
            self._state.put("scores", key, value=sorted(keys))
        return findings

    def _check_schedules(self, index: Index, now: float) -> list[Finding]:
        findings = []
        for agent, rules in self._config.agents.items():
            if rules.schedule is None:
                continue
            # A watchdog that asks more of a run has a last success, and a finding, of its own.
            name = agent + self._scope
            if rules.warnings_that_miss:
                name += f" without {sorted(rules.warnings_that_miss)}"
            last = self._last_success(index, agent, name, now)
            latest = queries.latest_run(index, agent, self._config.label)
            missed = judge_schedule(agent, rules, last, latest, now)
            self._reporter.update(f"missed {name}", missed)
            findings += missed
        return findings

    def _last_success(self, index: Index, agent: str, name: str, now: float) -> LastSuccess:
        """We store it too, since retention may remove a run from the history before the next one is due."""
        stored = self._state.get("last success", name)
        run = index.last_success(agent, self._config.label, self._config.rules(agent).warnings_that_miss)
        last = LastSuccess(at=now, has_succeeded=False)
        if stored is not None:
            last = LastSuccess._make(stored)
        elif run is None and (under_other_rules := self._state.get("last success", agent + self._scope)):
            last = LastSuccess._make(under_other_rules)  # a change of rules does not start the count again
            if index.last_success(agent, self._config.label) is not None:
                last = last._replace(has_succeeded=False)  # that run is no success under these rules
        if run is not None and run.end:
            ended_at = run.end / 1e9
            if not last.has_succeeded or ended_at > last.at:
                last = LastSuccess(at=ended_at, has_succeeded=True)
        if list(last) != stored:
            self._state.put("last success", name, value=list(last))
        return last

    def _check_spending(self, index: Index, now: float) -> list[Finding]:
        rules_by_agent: dict[str | None, Rules] = {None: self._config.general}  # None is the sum over all agents
        rules_by_agent.update(self._config.agents.items())
        spending_since: dict[float, dict[str | None, Totals]] = {}  # agents in other time zones have other days
        findings = []
        for agent, rules in rules_by_agent.items():
            if rules.daily_limit is None:
                continue
            midnight = start_of_day(now, rules.timezone).timestamp()
            if midnight not in spending_since:
                spending_since[midnight] = index.spending(int(midnight * 1e9), self._config.label)
            today = _spending_of(agent, spending_since[midnight])
            name = agent or "all agents"
            if today.calls and not today.complete:
                _warn_of_unpriced_calls(name, midnight)
            spenders = Spenders()
            if is_overspent(today, rules):
                by_agent = spending_since[midnight] if agent is None else {}
                spenders = Spenders(by_agent, queries.costliest_run(index, agent, self._config.label, midnight))
            overspent = judge_spending(name, rules, today, spenders, now)
            self._reporter.update(f"spending {agent or ''}{self._scope}", overspent)
            findings += overspent
        return findings


def _cursor_key(config: WatchdogConfig, channel_ids: list[str]) -> str:
    """The stored name of this watchdog's position in the history.

    Watchdogs share a position only if they report the same failures to the same URLs. Otherwise one would move it past
    runs that the other has yet to report.
    """
    general = sorted(config.general.buckets | config.general.warnings)
    reported_by_agent = {"": general}
    for agent, rules in config.agents.items():
        reported = sorted(rules.buckets | rules.warnings)
        if reported != general:
            reported_by_agent[agent] = reported
    return json.dumps([sorted(channel_ids), reported_by_agent], sort_keys=True)


def _spending_of(agent: str | None, by_agent: dict[str | None, Totals]) -> Totals:
    if agent is None:
        return sum_totals(by_agent.values())
    return by_agent.get(agent, Totals())


def _warn_of_unpriced_calls(name: str, midnight: float) -> None:
    warn_once(
        ("unpriced spending", name, midnight),
        "runvigil: some calls of %s have no known cost, so the daily limit sees too little; see `runvigil costs`",
        printable(name),
    )


def _unreadable(key: str, severity: Severity, message: str) -> Finding:
    return Finding(
        key=key,
        kind="unreadable",
        severity=severity,
        message=message,
        agent="watchdog",
        stateful=True,
        next_command="runvigil doctor",
    )
