"""Viewers add up `gen_ai.usage.*` over all spans, so of several reports of one call only one may have them."""

from typing import Any

from runvigil import attributes as names
from runvigil._processor.live_span import LiveSpan


def drop_repeated_usage(span: LiveSpan, attributes: dict[str, Any]) -> None:
    """For one of our own model calls that has just been counted. `runvigil.call` keeps its counts."""
    is_repeated = span.call is not None and span.call.repeats_usage
    if is_repeated or (span.scope == names.METER_SCOPE and _is_in_third_party_call(span)):
        for key in [key for key in attributes if key.startswith("gen_ai.usage.")]:
            del attributes[key]


def _is_in_third_party_call(span: LiveSpan) -> bool:
    """That span has yet to end, and will have counts of its own, which we leave alone."""
    ancestor = span.parent
    while ancestor is not None and ancestor.role not in ("run", "tool"):
        if ancestor.role == "model" and ancestor.scope != names.SCOPE:
            return True
        ancestor = ancestor.parent
    return False
