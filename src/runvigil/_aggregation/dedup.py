"""Telling a second report of one call from a second call, and deciding which of two reports to believe.

A framework, an instrumentation of its client and the client itself may each make a span for the same request.
docs/frameworks.md gives the rules in prose. Where one of the reports is the meter's, `metered` decides.
"""

from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic

from runvigil._aggregation.metered import MeteredCalls, match_with_metered, metered_figures
from runvigil._aggregation.reports import Match, call_of, counts_agree, current_report, may_be_related, report_of
from runvigil._aggregation.state import S
from runvigil._model.totals import Call
from runvigil._pricing.model_names import same_model
from runvigil._pricing.usage import Usage
from runvigil.attributes import METER_SCOPE, SCOPE

# Reports of one call end within moments of each other, so a short memory is enough.
_MAX_KEYS = 512
_MAX_REPORTS_PER_KEY = 8
_FAILED_WITHOUT_USAGE = ("failed",)
_STREAM_OVERRUN_NS = 20_000_000  # by how much the span of a stream may outlast the span around it


class CallDeduplicator(Generic[S]):
    def __init__(self) -> None:
        self._recent: OrderedDict[Hashable, list[S]] = OrderedDict()
        self._unindexed: deque[S] = deque(maxlen=_MAX_KEYS)  # the latest, which join `_recent` when it is searched
        self._has_third_party_reports = False
        self._metered = MeteredCalls[S]()

    def remember(self, span: S) -> None:
        """Keep a report that was counted, so that later ones can be compared with it."""
        report = report_of(span)
        if report.record.kind == "model":
            self._metered.remember(span)
        if not report.is_metered:
            self._unindexed.append(span)
            self._has_third_party_reports |= span.scope != SCOPE or report.record.replaces is not None

    def _index_reports(self) -> None:
        while self._unindexed:
            span = self._unindexed.popleft()
            for key in _lookup_keys(span):
                reports = self._recent.pop(key, [])
                reports.append(span)
                self._recent[key] = reports[-_MAX_REPORTS_PER_KEY:]
        while len(self._recent) > _MAX_KEYS:
            self._recent.popitem(last=False)

    def find_earlier_report(self, span: S, ends_stream: bool) -> Match[S] | None:
        if span.scope == METER_SCOPE:
            return self._metered.report_to_replace(span)
        above = span.ended_call_above
        if above is not None and above.call is not None and _repeats_call_above(span, above):
            return Match(current_report(above), is_replaced=False)
        if not self._metered.requests or call_of(span).kind != "model":
            return self._earlier_report(span, ends_stream)
        if (metered := self._metered_report(span, ends_stream)) is not None:
            return match_with_metered(span, metered)
        match = self._earlier_report(span, ends_stream)
        if match is not None and report_of(match.span).is_metered:
            return match_with_metered(span, match.span)
        return match

    def _metered_report(self, span: S, ends_stream: bool) -> S | None:
        if ends_stream and (request := self._metered.request_of_stream(span)) is not None:
            return request
        beneath = span.run.last_child_call or span.run.last_descendant_call
        if beneath is None:
            return self._metered.request_alongside(span)
        return None

    def _earlier_report(self, span: S, ends_stream: bool) -> Match[S] | None:
        call = call_of(span)
        if ends_stream and (request := self._request_of_stream(span)) is not None:
            reports_its_failure = call.error is not None and call_of(request).usage is None
            return Match(request, _knows_more(call, call_of(request)) or reports_its_failure)
        if call.kind == "model" and (nested := _nested_report(span)) is not None:
            return nested
        if span.scope == SCOPE and not self._has_third_party_reports:
            return None  # two of our own spans are always two calls
        return self._report_alongside(span)

    def _report_alongside(self, span: S) -> Match[S] | None:
        """A report that is neither above nor beneath this span, as when an instrumentation sets no context."""
        self._index_reports()
        start = span.start
        for key in _lookup_keys(span):
            if key not in self._recent:
                continue
            same = [other for other in self._recent[key] if other.end >= start and _is_same_call(span, other)]
            if same:
                # Among equal calls at the same time, any but the nearest could leave a later report with no match.
                nearest = min(same, key=lambda other: abs(other.start - start))
                earlier = current_report(nearest)
                return Match(earlier, _outranks(span, earlier))
        return None

    def _request_of_stream(self, span: S) -> S | None:
        """The report of the request whose stream `span` ends."""
        self._index_reports()
        call = call_of(span)
        if call.usage is not None:
            # Another instrumentation beneath the request's span has already replaced it.
            for key in _lookup_keys(span):
                for other in reversed(self._recent.get(key, ())):
                    stands_for_request = other.scope != span.scope and span.scope in report_of(other).reporters
                    if stands_for_request and counts_agree(call.usage, call_of(other).usage):
                        return current_report(other)
        requests = self._recent.get(_waiting_requests_key(span), [])
        for index in reversed(range(len(requests))):
            request = requests[index]
            if report_of(request).replaced_by is None and same_model(call.name, call_of(request).name):
                return requests.pop(index)
        return None


def best_figures(span: S, earlier: S) -> Call:
    """Of two reports of one call, the one to bill by."""
    if report_of(span).is_metered:
        return metered_figures(span, earlier)
    if report_of(earlier).is_metered:
        return metered_figures(earlier, span)
    call = call_of(span)
    known = call_of(earlier)
    if call.kind == "tool" or _knows_more(call, known):
        return call
    earlier_is_nearer_the_wire = earlier.start > span.start and known.usage is not None
    if _knows_more(known, call) or earlier_is_nearer_the_wire:
        return known
    return call


def _lookup_keys(span: S) -> list[Hashable]:
    """Two reports of one call share at least one of these."""
    report = report_of(span)
    call = report.record
    if call.kind == "tool":
        return [(span.key[0], call.name)]
    keys: list[Hashable] = []
    if report.response_id:
        keys.append(report.response_id)
    if call.usage is not None:
        keys.append(call.usage.input_tokens)
    elif call.error is not None:
        keys.append(_FAILED_WITHOUT_USAGE)
    elif report.stream_end_follows:
        keys.append(_waiting_requests_key(span))
    return keys


def _waiting_requests_key(span: S) -> Hashable:
    parent_key = None if span.parent is None else span.parent.key
    return span.scope, parent_key


def _repeats_call_above(span: S, above: S) -> bool:
    """LiteLLM's callback adds a span with the raw reply, beneath the span of a call that has ended."""
    is_from_the_same_time = span.start <= above.end
    return is_from_the_same_time and counts_agree(call_of(span).usage, call_of(above).usage)


def _nested_report(span: S) -> Match[S] | None:
    """A model span beneath this one, or one above it that ended first, as happens when it hands back a stream."""
    call = call_of(span)
    beneath = span.run.last_child_call or span.run.last_descendant_call
    if beneath is not None:
        inner = current_report(beneath)
        # An inner report with no usage must not be replaced by a total that covers other calls too.
        covers_the_same_call = span.run.totals.measured == 0 or call_of(inner).usage is not None
        return Match(inner, covers_the_same_call and _knows_more(call, call_of(inner)))
    ancestor = span.parent
    while ancestor is not None and ancestor.role not in ("tool", "run"):
        outer = ancestor.call
        if outer is not None and outer.record.counted and outer.replaced_by is None:
            already_has_this_scopes_report = outer.record.replaces is not None and span.scope in outer.reporters
            if not already_has_this_scopes_report:
                return Match(ancestor, not _knows_more(outer.record, call))
        ancestor = ancestor.parent
    return None


def _is_same_call(span: S, other: S) -> bool:
    report = report_of(span)
    earlier = report_of(other)
    if span.scope in earlier.reporters and not report.response_id:
        return False  # an instrumentation reports a call once
    outer, inner = sorted((span, other), key=_start_of)
    if inner.start > outer.end:
        return False
    is_within = inner.end <= outer.end + _STREAM_OVERRUN_NS
    is_new_reporter = span.scope not in report_of(current_report(other)).reporters
    call = report.record
    known = earlier.record
    if call.kind == "tool":
        return is_new_reporter and is_within
    if not may_be_related(span, other):
        return False

    is_same_counts = counts_agree(call.usage, known.usage)
    if report.response_id and earlier.response_id:
        if report.response_id != earlier.response_id:
            return False
        # Some servers give every response the same id, so the id alone is not enough.
        if is_new_reporter:
            return is_same_counts or call.usage is None or known.usage is None
        return is_same_counts and inner.end <= outer.end and span.scope != SCOPE
    both_failed = _failed_without_usage(call) and _failed_without_usage(known)
    models_agree = not call.name or not known.name or same_model(call.name, known.name)
    return is_new_reporter and is_within and models_agree and (is_same_counts or both_failed)


def _outranks(span: S, earlier: S) -> bool:
    """The deeper span knows better whose call it was. At the same depth, the later start is nearer the wire."""
    call = call_of(span)
    known = call_of(earlier)
    if call.kind == "tool":
        return call.error is not None and known.error is None
    depth = _depth(span)
    earlier_depth = _depth(earlier)
    if depth > earlier_depth:
        return True
    if depth < earlier_depth:
        return span.key[0] == earlier.key[0] and _knows_more(call, known)
    return _knows_more(call, known) or (span.start > earlier.start and not _knows_more(known, call))


def _knows_more(call: Call, other: Call) -> bool:
    """Whether `call` has something that matters to the bill, and that `other` lacks."""
    if call.usage is None or other.usage is None:
        return call.usage is not None
    return counts_agree(call.usage, other.usage) and _detail(call, call.usage) > _detail(other, other.usage)


def _detail(call: Call, usage: Usage) -> tuple[bool, ...]:
    """What a report knows, the most important first."""
    extras = usage.cache_write_1h_tokens or usage.web_searches or usage.file_searches or usage.input_audio_tokens
    return (
        call.usd is not None and call.source != "assumed",
        call.source == "user",
        bool(usage.cache_read_tokens or usage.cache_write_tokens),
        bool(extras or usage.reported_usd or usage.region),
        usage.service_tier is not None,
        call.complete,
    )


def _failed_without_usage(call: Call) -> bool:
    return call.error is not None and call.usage is None


def _depth(span: S) -> int:
    depth = 0
    while span.parent is not None:
        depth += 1
        span = span.parent
    return depth


def _start_of(span: S) -> int:
    return span.start
