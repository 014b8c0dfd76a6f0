"""What other code puts on our spans through the OpenTelemetry API: attributes, a name, a status and links."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from runvigil import _sdk
from runvigil import attributes as names
from runvigil._config import Settings
from runvigil._processor.live_span import LiveSpan
from runvigil._redaction.handed import HandedContent
from runvigil._redaction.names import safe_name
from runvigil._redaction.values import redact_attribute, redact_name, redact_summary

# These hold a name or an id, so they are kept under every content setting. The user's mask hook sees only the second
# group, since prices are looked up by the first.
_PLAIN_NAMES = frozenset(
    {names.OPERATION, names.PROVIDER, names.REQUEST_MODEL, names.RESPONSE_MODEL, names.RESPONSE_ID, names.ERROR_TYPE}
) | {"server.address"}
_USERS_NAMES = frozenset(
    {names.AGENT_NAME, names.CONVERSATION_ID, names.SESSION, names.TOOL_NAME, names.TOOL_CALL_ID, "session.id"}
)
_NAMES = _PLAIN_NAMES | _USERS_NAMES


def redact_own_span(span: LiveSpan, sdk_span: ReadableSpan, attributes: dict[str, Any]) -> None:
    """Redact one of our spans in place, so that no exporter and no file gets what others have put on it."""
    settings = span.processor.settings
    if attributes != span.redacted_attributes or settings.mask is not None:
        _redact_attributes(attributes, span)
    name, description, has_links = _sdk.texts_of(sdk_span)
    if name != span.redacted_name:
        span.redacted_name = redact_name(name, settings)
        _sdk.set_name(sdk_span, span.redacted_name)
    if description and (span.parsed is None or description != span.parsed.outcome.message):
        _sdk.set_error(sdk_span, redact_summary(description, settings, content_around(span)))
    if has_links:
        _sdk.change_link_attributes(sdk_span, lambda link_attributes: _redacted(link_attributes, span))


def content_around(span: LiveSpan) -> HandedContent | None:
    """All that an error in `span` could quote, with what is on the open spans above it. None if content is kept."""
    handed = span.handed_content()
    if handed is None:
        return None
    ancestor: LiveSpan | None = span
    while ancestor is not None:
        sdk_span = ancestor()
        if sdk_span is not None:
            note_attributes(handed, _sdk.attributes_of(sdk_span))
        ancestor = ancestor.parent
    return handed


def note_attributes(handed: HandedContent, attributes: Mapping[str, Any]) -> None:
    handed.add([value for key, value in list(attributes.items()) if key not in _NAMES])


def _redact_attributes(attributes: dict[str, Any], span: LiveSpan) -> None:
    redacted = span.redacted_attributes or {}
    for key, value in list(attributes.items()):
        if key in _NAMES:
            attributes[key] = _redact_name(key, value, span.processor.settings)
        elif type(value) is not int and value is not redacted.get(key):
            del attributes[key]
            attributes.update(_redacted({key: value}, span))


def _redact_name(key: str, value: object, settings: Settings) -> str:
    if settings.mask is None or key in _PLAIN_NAMES:
        return safe_name(value)
    return redact_name(value, settings)


def _redacted(attributes: Mapping[str, Any], span: LiveSpan) -> dict[str, Any]:
    handed = span.handed_content()
    kept = {}
    for key, value in attributes.items():
        redacted = redact_attribute(key, value, span.processor.settings)
        if redacted is not None:
            kept[safe_name(key)] = redacted
        elif handed is not None:
            handed.add(value)
    return kept
