"""Which labels a live span has. From the weakest source to the strongest:

the process's, those that `label_from` names in the resource, in baggage and in attributes, and those given in code.
"""

from collections.abc import Mapping

import msgspec
from opentelemetry import baggage, context
from opentelemetry.context import Context

from runvigil import _sdk
from runvigil._config import Settings
from runvigil._model.labels import clean_labels
from runvigil._processor.live_span import LiveSpan

BLOCK_KEY = context.create_key("runvigil-labels")


class LabelBlock(msgspec.Struct, frozen=True, eq=False):
    """One `with runvigil.labels(...)`."""

    labels: Mapping[str, object]
    outer: "LabelBlock | None"


def block_in(within: Context | None) -> LabelBlock | None:
    block = context.get_value(BLOCK_KEY, within)
    return block if isinstance(block, LabelBlock) else None


def note_start(span: LiveSpan, parent: LiveSpan | None, parent_context: Context | None) -> None:
    """Remember the labels that are in force where `span` starts. An instrumentation may pass a context of its own."""
    block = block_in(None) or block_in(parent_context)
    span.given_labels = _given_beneath(parent, block)
    span.label_block = block
    if block is None and parent is not None:
        span.label_block = parent.label_block
    if keys := span.processor.settings.label_from:
        inherited = {} if parent is None else parent.baggage_labels
        span.baggage_labels = {**inherited, **_baggage(keys, None), **_baggage(keys, parent_context)}


def labels_of(span: LiveSpan) -> dict[str, str]:
    """It may call the user's mask hook, so hold no lock."""
    return _combined(span.processor.settings, span, span.baggage_labels, span.given_labels)


def labels_here(parent: LiveSpan | None, settings: Settings) -> dict[str, str]:
    """Those that a span would get if it started now, beneath `parent`."""
    inherited = {} if parent is None else parent.baggage_labels
    in_baggage = {**inherited, **_baggage(settings.label_from, None)}
    return _combined(settings, parent, in_baggage, _given_beneath(parent, block_in(None)))


def _given_beneath(parent: LiveSpan | None, block: LabelBlock | None) -> Mapping[str, object]:
    """The parent's, and over them those of the blocks that were entered since the parent started."""
    inherited: Mapping[str, object] = {} if parent is None else parent.given_labels
    parents_block = None if parent is None else parent.label_block
    entered: dict[str, object] = {}
    while block is not None and block is not parents_block:
        entered = {**block.labels, **entered}
        block = block.outer
    if not entered:
        return inherited
    return {**inherited, **entered}


def _combined(
    settings: Settings, span: LiveSpan | None, in_baggage: Mapping[str, object], given: Mapping[str, object]
) -> dict[str, str]:
    found: dict[str, object] = dict(settings.labels)
    if settings.label_from:
        found |= _in_resource(span, settings.label_from)
        found |= in_baggage
        found |= _in_attributes(span, settings.label_from)
    return clean_labels(found | dict(given), settings)


def _baggage(keys: tuple[str, ...], within: Context | None) -> dict[str, object]:
    return _chosen(baggage.get_all(within), keys)


def _in_resource(span: LiveSpan | None, keys: tuple[str, ...]) -> dict[str, object]:
    sdk_span = None if span is None else span()
    if sdk_span is None:
        return {}
    return _chosen(sdk_span.resource.attributes, keys)


def _in_attributes(span: LiveSpan | None, keys: tuple[str, ...]) -> dict[str, object]:
    """Of the span and those above it, as they are now: a handler may set `user.id` after its request has started."""
    found: dict[str, object] = {}
    while span is not None:
        sdk_span = span()
        if sdk_span is not None:
            found = _chosen(_sdk.attributes_of(sdk_span), keys) | found
        span = span.parent
    return found


def _chosen(values: Mapping[str, object], keys: tuple[str, ...]) -> dict[str, object]:
    return {key: values[key] for key in keys if key in values}
