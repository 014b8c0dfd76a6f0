"""Builds the reports' JSON documents. Keys come out in the order in which they are written here."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

import msgspec

from runvigil import attributes as names
from runvigil._formatting import milliseconds_between, rfc3339_microseconds
from runvigil._index.filters import RunFilter
from runvigil._index.store import Index
from runvigil._index.trouble import TroubleGroup
from runvigil._index.types import CostGroup, CostLine, RunSummary, Totals
from runvigil._model.events import Event
from runvigil._model.reasons import EXPLANATIONS, IncompleteReason
from runvigil._model.scores import Score
from runvigil._reports import documents
from runvigil._reports.comparison import Comparison, CostChange, Side
from runvigil._reports.costs import ItemizedRun, cost_report, grouped_costs, itemized_runs
from runvigil._reports.diagnosis import Diagnostic, diagnose, first_wrong_seq
from runvigil._reports.events import events_of, proof_of, seq_of
from runvigil._reports.failures import failed_runs, failure_report
from runvigil._reports.runs import RunDetail, Step, load_runs

# JSON allows these unescaped, but a terminal obeys them and some readers split lines at them.
_UNSAFE_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

_ENVELOPE_KEYS = ("ts", "type", "sessionId")  # an event's own field of such a name becomes `data.NAME`
_USAGE_KEYS = ("inputTokens", "outputTokens", "cachedTokens")
_FIELDS_WITH_JSON = {names.TOOL_CALL_START: ("args",), names.TOOL_RESULT: ("args", "result")}
_MAX_NESTING = 32  # the parser that reads our output has a limit too


def encode(document: object) -> bytes:
    """One line of UTF-8."""
    text = msgspec.json.encode(document).decode()
    return _UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()


def as_json(value: object) -> object:
    """The object or array that the text `value` spells. Anything else, such as JSON cut short, stays as it is."""
    if not isinstance(value, str) or not value.startswith(("{", "[")):
        return value
    try:
        decoded = msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return value
    return decoded if _nests_within(decoded, _MAX_NESTING) else value


def run_document(detail: RunDetail) -> documents.RunDocument:
    """An item of `runs --json`."""
    run = detail.run
    ended_at = None
    duration_ms = None
    if run.end is not None:
        ended_at = rfc3339_microseconds(run.end)
        duration_ms = milliseconds_between(run.start, run.end)
    return {
        **_run_header(run),
        "endedAt": ended_at,
        "durationMs": duration_ms,
        "termination": run.termination,
        "message": run.message,
        "warnings": run.warnings,
        "origin": run.origin,
        "cost": _dollars(run.totals.usd),
        "savedByCache": _dollars(run.totals.saved_usd),
        "costComplete": run.totals.complete,
        "costReasons": [_reason(reason) for reason in detail.incomplete_reasons],
        "usage": _usage(run.totals),
        "input": detail.input,
        "finalText": detail.final_text,
        "events": [_event(event, run) for event in events_of(detail)],
    }


def run_detail_document(detail: RunDetail) -> documents.RunDetailDocument:
    """`show --json`, and a line of `export`."""
    diagnostics = diagnose(detail)
    return {
        **run_document(detail),
        "firstWrongSeq": first_wrong_seq(diagnostics),
        "suspicious": [_diagnostic(each) for each in diagnostics],
        "steps": [_step(step) for step in detail.steps],
        "subRuns": [run_detail_document(sub_run) for sub_run in detail.sub_runs],
    }


def costs_document(
    index: Index, run_filter: RunFilter, by: Sequence[str], limit: int | None, offset: int = 0
) -> documents.CostsDocument:
    """`costs --json`. The totals cover every chosen run, however few are listed."""
    report = cost_report(index, run_filter, by)
    outside_runs = _totals(report.outside_runs) if report.outside_runs.calls else None
    stored = _totals(report.stored) if report.stored.calls else None
    document: documents.CostsDocument = {
        "sessionId": report.session,
        "runCount": report.run_count,
        "runs": [_itemized_run(item) for item in itemized_runs(index, run_filter, limit, offset)],
        "totals": _totals(report.totals),
        "outsideRuns": outside_runs,
        "unpricedModels": sorted(report.incomplete.get("unpriced", ())),
        "incomplete": {reason: models.total() for reason, models in report.incomplete.items()},
        "reasons": [_reason(reason) for reason in report.incomplete],
        "storedResponses": stored,
        "lostUntil": _time(report.lost_until),
    }
    if by:
        grouped = grouped_costs(index, run_filter, report, by, limit, offset)
        document["by"] = ",".join(by)
        document["groupCount"] = len(grouped.shown) + grouped.hidden_count
        document["groups"] = [_group(group) for group in grouped.shown]
    return document


def comparison_document(comparison: Comparison) -> documents.ComparisonDocument:
    """`compare --json`."""
    change = comparison.cost_change
    return {
        "a": _side(comparison.a),
        "b": _side(comparison.b),
        "costChange": None if change is None else _cost_change(change),
        "enoughRuns": comparison.has_enough_runs,
        "verdicts": {"costPerRun": comparison.cost_per_run, "failureRate": comparison.failure_rate},
    }


def failures_document(
    index: Index, run_filter: RunFilter, limit: int | None, offset: int = 0
) -> documents.FailuresDocument:
    """`failures --json`. The counts cover every chosen run, however few are listed."""
    report = failure_report(index, run_filter)
    groups = report.groups[offset:][:limit]
    expired_until = index.expired_until(run_filter)
    failed = load_runs(index, failed_runs(index, run_filter, report, limit, offset))
    return {
        "total": report.ended,
        "ok": report.by_bucket["ok"],
        "open": report.open,
        "byKind": {bucket: count for bucket, count in report.by_bucket.items() if bucket != "ok"},
        "complete": expired_until is None,
        "expiredUntil": _time(expired_until),
        "groupCount": len(report.groups),
        "groups": [_trouble_group(group) for group in groups],
        "warningGroups": [_trouble_group(group) for group in report.warning_groups],
        "scoreGroups": [_trouble_group(group) for group in report.score_groups],
        "failures": [_failure(detail) for detail in failed],
    }


def _trouble_group(group: TroubleGroup) -> documents.FailureGroupDocument:
    return {
        "kind": group.kind,
        "pattern": group.pattern,
        "count": group.size,
        "cost": _dollars(group.totals.usd),
        "costComplete": group.totals.complete,
        "isNew": group.is_new,
    }


def _run_header(run: RunSummary) -> documents.RunHeaderDocument:
    return {
        "id": run.id,
        "traceId": run.trace_id,
        "agent": run.agent,
        "sessionId": run.session,
        "startedAt": rfc3339_microseconds(run.start),
        "result": _result(run),
        "kind": run.bucket,
        "labels": dict(run.labels),
        "service": run.service,
        "host": run.host,
        "scores": [score_document(score) for score in run.scores],
    }


def score_document(score: Score) -> documents.ScoreDocument:
    return {"name": score.name, "value": score.value, "comment": score.comment, "at": rfc3339_microseconds(score.time)}


def _group(group: CostGroup) -> documents.CostGroupDocument:
    return {
        "key": group.keys[0],
        "keys": list(group.keys),
        **_totals(group.totals),
        "runs": group.runs,
        "failed": group.failed,
        "costPerRun": _dollars(group.usd_per_run),
    }


def _side(side: Side) -> documents.SideDocument:
    durations: documents.DurationsDocument | None = None
    if side.durations is not None:
        mean, median, p95 = (round(seconds * 1000, 3) for seconds in side.durations)
        durations = {"mean": mean, "median": median, "p95": p95}
    return {
        **_group(side.group),
        "failureRate": side.failures.mean if side.failures.size else None,
        "durationMs": durations,
        "scores": {name: mean for name, (mean, _) in side.scores.items()},
        "scoreCounts": {name: count for name, (_, count) in side.scores.items()},
    }


def _cost_change(change: CostChange) -> documents.CostChangeDocument:
    return {
        "total": change.total,
        "runs": change.runs,
        "callsPerRun": change.calls_per_run,
        "tokensPerCall": change.tokens_per_call,
        "cache": change.cache,
        "rates": change.rates,
    }


def _time(nanoseconds: int | None) -> str | None:
    return None if nanoseconds is None else rfc3339_microseconds(nanoseconds)


def _result(run: RunSummary) -> Literal["ok", "fail"] | None:
    if run.end is None:
        return None
    return "ok" if run.termination == "success" else "fail"


def _event(event: Event, run: RunSummary) -> documents.EventDocument:
    document: documents.EventDocument = {
        "seq": seq_of(event),
        "ts": rfc3339_microseconds(event.time),
        "type": event.name,
    }
    if run.session is not None:
        document["sessionId"] = run.session
    for key, value in sorted(event.attributes.items()):
        if key in _ENVELOPE_KEYS:
            document[f"data.{key}"] = value
        else:
            document[key] = value
    for key in _FIELDS_WITH_JSON.get(event.name, ()):
        if key in document:
            document[key] = as_json(document[key])
    # A span event's attributes are flat, but the protocol has the token counts in an object of their own.
    if event.name in (names.DONE, names.MODEL_CALL) and "inputTokens" in document:
        document["usage"] = {key: document.pop(key, 0) for key in _USAGE_KEYS}
    elif event.name == names.DONE and run.totals.tokens is not None:
        document.setdefault("usage", _usage(run.totals))
    return document


def _diagnostic(diagnostic: Diagnostic) -> documents.DiagnosticDocument:
    kind, text, seq, span_id, severity = diagnostic
    return {"kind": kind, "text": text, "seq": seq, "severity": severity, "spanId": span_id}


def _step(step: Step) -> documents.StepDocument:
    seq = None
    duration_ms = None
    if step.ended:
        seq = step.seq
        duration_ms = milliseconds_between(step.span.start, step.span.end)
    document: documents.StepDocument = {
        "seq": seq,
        "spanId": step.span.span_id,
        "type": step.kind,
        "name": step.name or None,
        "startedAt": rfc3339_microseconds(step.span.start),
        "durationMs": duration_ms,
        "error": step.error,
    }
    if step.kind != "total":
        document["input"] = as_json(step.input)
        document["output"] = as_json(step.output)
    if step.kind == "tool":
        return document
    billed: documents.BilledStepDocument = {
        **document,
        **_totals(step.totals),
        "reason": step.incomplete_reason,
        "stored": step.is_stored,
    }
    return billed


def _itemized_run(item: ItemizedRun) -> documents.ItemizedRunDocument:
    return {
        **_run_header(item.run),
        "lines": [_cost_line(line) for line in item.lines],
        "totals": _totals(item.run.totals),
    }


def _cost_line(line: CostLine) -> documents.CostLineDocument:
    totals = _totals(line.totals)
    totals["complete"] = line.incomplete_reason is None
    return {
        "ts": rfc3339_microseconds(line.time),
        "type": line.kind,
        "model": line.model or None,
        **totals,
        "source": line.source,
        "error": line.error,
        "reason": line.incomplete_reason,
    }


def _reason(reason: IncompleteReason) -> documents.ReasonDocument:
    explanation = EXPLANATIONS[reason]
    return {"reason": reason, "cause": explanation.cause, "fix": explanation.fix}


def _failure(detail: RunDetail) -> documents.FailureDocument:
    run = detail.run
    proof = proof_of(detail)
    events = [] if proof is None else [_event(proof, run)]
    return {**_run_header(run), "termination": run.termination, "message": run.message, "events": events}


def _usage(totals: Totals) -> documents.UsageDocument:
    return {
        "inputTokens": totals.input_tokens,
        "outputTokens": totals.output_tokens,
        "cachedTokens": totals.cached_tokens,
    }


def _totals(totals: Totals) -> documents.TotalsDocument:
    return {
        **_usage(totals),
        "cost": _dollars(totals.usd),
        "savedByCache": _dollars(totals.saved_usd),
        "calls": totals.calls or 0,
        "complete": totals.complete,
    }


def _dollars(usd: Decimal | None) -> float | None:
    return None if usd is None else float(usd)


def _nests_within(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_nests_within(item, levels - 1) for item in items)
