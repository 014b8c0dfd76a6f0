"""A score is a span in the trace of the run that it is about."""

import re
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags

from runvigil import attributes as names
from runvigil._model.scores import MAX_LABEL_CHARS, ScoreValue, checked_score_value
from runvigil._patterns import lazy_pattern
from runvigil._recording.span_handle import SpanHandle
from runvigil._redaction.values import redact_name, safe_name

_TRACEPARENT = lazy_pattern(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


def parse_traceparent(text: str) -> SpanContext | None:
    match = _TRACEPARENT.fullmatch(text.strip().lower())
    if match is None:
        return None
    trace_id, span_id, flags = (int(group, 16) for group in match.groups())
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))


def check_score(name: object, value: object, comment: object) -> ScoreValue:
    """Returns the value as it is stored. Raises ValueError for a wrong name, value or comment."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_LABEL_CHARS or re.search("[<>=!]", name):
        raise ValueError(f"a score's name must be text of 1 to {MAX_LABEL_CHARS} characters, with none of < > = !")
    if comment is not None and not isinstance(comment, str):
        raise ValueError("a score's comment must be text")
    return checked_score_value(value)


def record_score(run: SpanContext, name: str, value: ScoreValue, comment: str | None) -> dict[str, Any]:
    """`value` is from `check_score`. Returns the span's attributes."""
    context = trace.set_span_in_context(NonRecordingSpan(run), Context())
    handle = SpanHandle(f"score {safe_name(name.strip())}", {}, context, None)
    attributes: dict[str, Any] = {names.SCORE_NAME: redact_name(name.strip(), handle.settings)}
    if isinstance(value, str):
        attributes[names.SCORE_LABEL] = redact_name(value, handle.settings)
    else:
        attributes[names.SCORE_VALUE] = float(value)
    if isinstance(value, bool):
        attributes[names.SCORE_LABEL] = str(value).lower()
    if comment and (kept := handle.content(comment)):
        attributes[names.SCORE_COMMENT] = kept
    handle.set_attributes(attributes)
    handle.redact()
    handle.end()
    return attributes
