"""Reports the runs that have died or failed since the last check, but for those that their supervisor reports."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from runvigil._alerts.findings import Finding
from runvigil._alerts.reporter import FindingReporter
from runvigil._index.store import Index
from runvigil._index.types import RunSummary
from runvigil._liveness.diagnosis import read_diagnosis
from runvigil._liveness.tail import attempt_of_process
from runvigil._processor.supervision import SupervisorNote, read_supervisor_note
from runvigil._state import StateStore
from runvigil._watchdog.config import WatchdogConfig
from runvigil._watchdog.queries import run_with_id
from runvigil._watchdog.rules import is_reported, judge_run

_FIRST_LOOK_BACK = 86400.0  # seconds
_TIME_TO_EXIT = 5.0  # for a supervised job whose run has just failed, which may be about to exit
_TIME_TO_REPORT = 60.0  # for a supervisor that is ending its job's processes


def is_left_to_supervisor(note: SupervisorNote | None, noticed_at: float, now: float) -> bool:
    """Whether to wait a little longer for the supervisor's own report of a run that has ended."""
    if note is None or now < noticed_at:
        return False
    return is_ending(note, now) or now - noticed_at < _TIME_TO_EXIT


def is_ending(note: SupervisorNote, now: float) -> bool:
    """False again after a while, since the supervisor may have been killed."""
    return note.ending_since is not None and 0 <= now - note.ending_since < _TIME_TO_REPORT


class EndedRuns:
    """`cursor_key` names this watchdog's position in the history."""

    def __init__(
        self, home: Path, config: WatchdogConfig, state: StateStore, reporter: FindingReporter, cursor_key: str
    ) -> None:
        self.is_waiting = False  # whether the last check left a run for the next
        self._home = home
        self._config = config
        self._state = state
        self._reporter = reporter
        self._cursor_key = cursor_key

    def check(self, index: Index, now: float, before_reporting: Callable[[], None]) -> list[Finding]:
        """`before_reporting` is called if there is any run to report."""
        cursor = self._state.get("cursor", self._cursor_key)
        # Since when each run has been left to its supervisor, by the key of its finding: its trace id and its own.
        waited_for: dict[str, float] = self._state.get("waiting", self._cursor_key) or {}
        runs, next_cursor = index.finished(cursor, int((now - _FIRST_LOOK_BACK) * 1e9))
        earlier_runs = [run for key in waited_for if (run := run_with_id(index, *key.split())) is not None]

        # The notes are read first. A supervisor reports before it removes its note, so no report falls between.
        judged = self._judge(index, earlier_runs + runs)
        if judged:
            before_reporting()
        covered_ids = self._reporter.dispatcher.relay(judged)
        findings = []
        covered = []
        waiting = {}
        for run_id, (finding, note) in judged.items():
            noticed_at = waited_for.get(finding.key, now)
            if run_id in covered_ids:
                covered.append(replace(finding, severity="warning", incident=None))
            elif is_left_to_supervisor(note, noticed_at, now):
                waiting[finding.key] = noticed_at
            else:
                findings.append(finding)
        self._reporter.update("runs", findings)
        if covered:
            self._reporter.update("runs", covered, alert=False)

        # Stored last: a kill before this has the runs judged again, and none is missed.
        if waiting != waited_for:
            self._state.put("waiting", self._cursor_key, value=waiting)
        self._state.put("cursor", self._cursor_key, value=next_cursor)
        self.is_waiting = bool(waiting)
        return findings + covered

    def _judge(self, index: Index, runs: list[RunSummary]) -> dict[str, tuple[Finding, SupervisorNote | None]]:
        """By run id, its finding and the note of its supervisor."""
        judged = {}
        notes: dict[str, SupervisorNote | None] = {}  # by process
        for run in runs:
            rules = self._config.rules(run.agent)
            if not self._config.watches(run.labels) or not is_reported(run, rules):
                continue
            diagnosis = read_diagnosis(index, run.id)
            process = diagnosis.process
            if process not in notes:
                notes[process] = read_supervisor_note(self._home, attempt_of_process(self._home, process))
            for finding in judge_run(run, rules, diagnosis):
                judged[run.id] = (finding, notes[process])
        return judged
