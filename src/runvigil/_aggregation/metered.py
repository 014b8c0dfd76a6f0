"""Matching the meter's report of a call with the other reports of it.

The meter saw the request itself. So two of its reports are always two calls, and its figures are believed over any
others, which may be wrong in any way. docs/meter.md gives the rules in prose.
"""

from collections import deque
from collections.abc import Iterator
from enum import IntEnum
from typing import Generic

from msgspec.structs import replace

from runvigil._aggregation.reports import Match, call_of, counts_agree, current_report, may_be_related, report_of
from runvigil._aggregation.state import S
from runvigil._model.totals import Call
from runvigil._pricing.model_names import same_model
from runvigil.attributes import METER_SCOPE, SCOPE

_MAX_REPORTS = 256  # reports of one call end within moments of each other, so a short memory is enough
_ID_PREFIX_CHARS = 4


class _Evidence(IntEnum):
    """Why two reports are taken for one call. A higher one is surer."""

    NONE = 0
    SAME_TIME = 1
    SAME_COUNTS = 2
    SAME_ID = 3


class MeteredCalls(Generic[S]):
    """The recent reports of the meter, and those of others that the meter may yet report."""

    def __init__(self) -> None:
        self.requests: deque[S] = deque(maxlen=_MAX_REPORTS)
        self._others: deque[S] = deque(maxlen=_MAX_REPORTS)

    def remember(self, span: S) -> None:
        if span.scope == METER_SCOPE:
            self.requests.append(span)
        elif not report_of(span).is_metered:
            self._others.append(span)

    def report_to_replace(self, request: S) -> Match[S] | None:
        """Another report of the call that the meter now reports. It ended first, as when it handed back a stream."""
        if request.predecessor is not None:
            return Match(current_report(request.predecessor), True)
        if _was_refused(call_of(request)):
            return None
        for caller in _callers(request):
            if caller.role == "model" and caller.call is not None and caller.call.record.counted:
                other = current_report(caller)
                if not report_of(other).is_metered:
                    return _match_with_earlier(request, other)
        if not self._others:
            return None
        overlapping = [other for other in self._others if other.end >= request.start]
        unmetered = [other for other in overlapping if not report_of(current_report(other)).is_metered]
        best = max(unmetered, key=lambda other: _fit(request, other), default=None)
        if best is None or not _evidence(request, best):
            return None
        return _match_with_earlier(request, current_report(best))

    def request_alongside(self, span: S) -> S | None:
        """The meter's report of the call that `span` reports, where that is not beneath `span`."""
        unclaimed = [each for each in self.requests if span.scope not in report_of(current_report(each)).reporters]
        best = max(unclaimed, key=lambda request: _fit(request, span), default=None)
        if best is None or not _evidence(best, span):
            return None
        return current_report(best)

    def request_of_stream(self, span: S) -> S | None:
        """The meter's report of the stream that `span` ends. The same instrumentation had a span around the request."""
        waiting = [each for each in self.requests if _awaits_stream_end(each, span)]
        if not waiting:
            return None
        request = max(reversed(waiting), key=lambda each: _fit_of_stream_end(each, span))
        report_of(request).has_stream_end = True
        return current_report(request)


def match_with_metered(span: S, metered: S) -> Match[S] | None:
    """Which span counts, of another report and one that has the meter's figures. None if they are two calls."""
    call = call_of(span)
    if _was_refused(call_of(metered)) and call.usage is not None:
        return None  # the answer came by a later attempt, which the meter has not reported
    is_only_usage = _adds_usage(call, call_of(metered)) and not span.run.totals.measured
    return Match(metered, is_only_usage or _is_better_placed(span, metered))


def metered_figures(metered: S, other: S) -> Call:
    """The record to bill by, where one of two reports has the meter's figures."""
    call = call_of(other)
    if not _adds_usage(call, call_of(metered)):
        return call_of(metered)
    if other.scope == SCOPE or not call.complete:
        return call
    # The reply had no counts, so an instrumentation has probably estimated them.
    return replace(call, complete=False, reason=call_of(metered).reason)


def _was_refused(call: Call) -> bool:
    return call.error is not None and call.usage is None and call.complete


def _adds_usage(call: Call, metered: Call) -> bool:
    return call.usage is not None and metered.usage is None


def _is_better_placed(span: S, metered: S) -> bool:
    """If an instrumentation sets no context, the meter's span lands above its run, or in a trace of its own."""
    above_metered = list(_ancestors(metered))
    if span.parent is None or span.parent in above_metered:
        return False
    owner = _owner(metered)
    return owner is None or owner in _ancestors(span)


def _match_with_earlier(request: S, other: S) -> Match[S] | None:
    if request.key[0] == other.key[0] or other.parent is None:
        return Match(other, True)
    # The meter's span is in another trace, so replacing the other would take the call out of its run.
    if call_of(other).usage is None:
        return None
    return Match(other, False)


def _awaits_stream_end(request: S, stream_end: S) -> bool:
    if report_of(request).has_stream_end or _was_refused(call_of(request)) or not may_be_related(request, stream_end):
        return False
    for caller in _callers(request):
        if caller.scope == stream_end.scope and caller.call is not None and caller.call.stream_end_follows:
            has_ended_already = caller.call.replaced_by is not None and caller.call.replaced_by.scope == caller.scope
            return not has_ended_already and _models_agree(call_of(request), call_of(stream_end))
    return False


def _fit_of_stream_end(request: S, stream_end: S) -> tuple[bool, bool, bool]:
    wire = report_of(request)
    report = report_of(stream_end)
    is_same_id = wire.response_id is not None and wire.response_id == report.response_id
    return request.key[0] == stream_end.key[0], is_same_id, counts_agree(wire.record.usage, report.record.usage)


def _fit(request: S, other: S) -> tuple[_Evidence, int]:
    """Among equal calls at the same time, any but the nearest could leave a later report with no match."""
    return _evidence(request, other), -abs(request.start - other.start)


def _evidence(request: S, other: S) -> _Evidence:
    wire = report_of(request)
    report = report_of(other)
    is_same_id = wire.response_id is not None and wire.response_id == report.response_id
    if request.start < other.start:
        return _evidence_of_later_record(request, other, is_same_id)
    starts_inside = request.start <= other.end
    is_same_counts = counts_agree(wire.record.usage, report.record.usage)
    if not (is_same_id or starts_inside or is_same_counts):
        return _Evidence.NONE
    is_its_own_request = is_same_id and starts_inside  # so it only looked like a replay, as its server repeats ids
    if report.record.stored and not wire.record.stored and not is_its_own_request:
        return _Evidence.NONE
    if not may_be_related(request, other) or _has_own_report_above(request, other):
        return _Evidence.NONE

    if is_same_id and is_same_counts:
        return _Evidence.SAME_ID
    if is_same_counts and starts_inside:  # some frameworks make up an id, or have another name for the model
        return _Evidence.SAME_COUNTS
    if not is_same_id and _are_different_ids(wire.response_id, report.response_id):
        return _Evidence.NONE
    if not is_same_id and not _models_agree(wire.record, report.record):
        return _Evidence.NONE
    if is_same_counts:  # the span of a stream may end before its request is sent
        return _Evidence.SAME_COUNTS
    if _was_refused(wire.record) and report.record.error is None:
        return _Evidence.NONE
    owner = _owner(request)
    if owner is not None and owner not in _ancestors(other):
        return _Evidence.NONE  # the request was made by a tool or a sub-run that `other` is no part of
    return _Evidence.SAME_TIME


def _evidence_of_later_record(request: S, other: S, is_same_id: bool) -> _Evidence:
    """A span that began after the request can still report it, as a `model_call` does that is given the response."""
    if request.key[0] != other.key[0] or not (is_same_id or other.scope == SCOPE):
        return _Evidence.NONE
    wire = report_of(request)
    report = report_of(other)
    if not may_be_related(request, other) or report.record.stored:
        return _Evidence.NONE
    is_same_counts = counts_agree(wire.record.usage, report.record.usage)
    if is_same_id and (is_same_counts or wire.record.usage is None):
        return _Evidence.SAME_ID
    if _are_different_ids(wire.response_id, report.response_id):
        return _Evidence.NONE
    if is_same_counts and _models_agree(wire.record, report.record):
        return _Evidence.SAME_COUNTS
    return _Evidence.NONE


def _are_different_ids(one: str | None, other: str | None) -> bool:
    """Only ids of one form show that there were two calls. A framework may have made up an id of another form."""
    if not one or not other or one == other:
        return False
    return len(one) == len(other) or one[:_ID_PREFIX_CHARS] == other[:_ID_PREFIX_CHARS]


def _models_agree(one: Call, other: Call) -> bool:
    return not one.name or not other.name or same_model(one.name, other.name)


def _has_own_report_above(request: S, other: S) -> bool:
    """Whether a different span of `other`'s instrumentation is around the request, and so reports it."""
    for caller in _callers(request):
        if caller.role == "model" and caller.scope == other.scope:
            return caller is not other and caller not in _ancestors(other)
    return False


def _owner(span: S) -> S | None:
    """The nearest tool or run above."""
    for ancestor in _ancestors(span):
        if ancestor.role in ("tool", "run"):
            return ancestor
    return None


def _callers(span: S) -> Iterator[S]:
    """The spans above, as far as the nearest tool or run."""
    for ancestor in _ancestors(span):
        if ancestor.role in ("tool", "run"):
            return
        yield ancestor


def _ancestors(span: S) -> Iterator[S]:
    while span.parent is not None:
        span = span.parent
        yield span
