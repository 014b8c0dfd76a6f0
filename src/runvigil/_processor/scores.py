"""Passes on the scores that a span holds as it ends: one of ours, or another library's evaluation results."""

from opentelemetry.sdk.trace import ReadableSpan

from runvigil import _sdk
from runvigil import attributes as names
from runvigil._dialects.evaluations import scores_on
from runvigil._model.events import Event
from runvigil._model.span import Link, SpanRecord
from runvigil._processor.live_span import SpanOwner
from runvigil._processor.tracker import notify


def report_scores(processor: SpanOwner, sdk_span: ReadableSpan) -> None:
    events = []
    for event in _sdk.events_of(sdk_span):
        if event.name == names.SCORE_EVENT:
            events.append(Event(event.name, int(event.timestamp), dict(event.attributes or ())))
    if not events and names.SCORE_NAME not in _sdk.attributes_of(sdk_span):
        return
    for score in scores_on(_record_of(sdk_span, events), processor.settings):
        if processor.journal is not None:
            processor.journal.record_score(score)
        notify(processor, "on_score", score)


def _record_of(sdk_span: ReadableSpan, events: list[Event]) -> SpanRecord:
    trace_id, span_id = _sdk.key_of(sdk_span)
    links = [link.context for link in _sdk.links_of(sdk_span)]
    return SpanRecord(
        trace_id=f"{trace_id:032x}",
        span_id=f"{span_id:016x}",
        parent_id=None if sdk_span.parent is None else f"{sdk_span.parent.span_id:016x}",
        name=sdk_span.name,
        scope=_sdk.scope_of(sdk_span),
        start=int(sdk_span.start_time or 0),
        end=int(sdk_span.end_time or 0),
        attributes=_sdk.attributes_of(sdk_span),
        events=events,
        links=[Link(f"{link.trace_id:032x}", f"{link.span_id:016x}", {}) for link in links],
    )
