"""How a third-party span ended: by its status, as corrected by the quirks of its instrumentation."""

import re

from runvigil import attributes as names
from runvigil._config import Settings
from runvigil._dialects.base import Quirks
from runvigil._dialects.lookup import first_text, json_object
from runvigil._model.outcome import SUCCESS, Outcome, termination_named, termination_of
from runvigil._model.span import STATUS_ERROR, Attributes, SpanView
from runvigil._patterns import lazy_pattern
from runvigil._redaction.patterns import WITHHELD
from runvigil._redaction.rendering import render
from runvigil._redaction.values import LOOK_AHEAD, VALUE_BYTES, redact_summary, safe_name

_UNKNOWN_ERROR_TYPE = "_OTHER"  # the conventions' value of `error.type`
_TRACEBACK_START = "Traceback (most recent call last)"
_MAX_SEARCHED_CHARS = 16 * 1024
# In the traceback of an exception group, the line that names an exception inside it.
_GROUP_MEMBER = lazy_pattern(r"^ {4,}\| ((?![\w.]*ExceptionGroup)[\w.]+(?:: .*)?)$", re.MULTILINE)


def span_outcome(span: SpanView, quirks: tuple[Quirks, ...], settings: Settings) -> Outcome:
    """The outcome of a span. It is the very object `SUCCESS` if nothing on the span says otherwise."""
    outcome = SUCCESS
    if _has_failed(span, quirks):
        outcome = failure_outcome(span, settings, quirks)
    for quirk in quirks:
        outcome = quirk.adjust_outcome(outcome, span, settings)
    return outcome


def hidden_outcome(escaping: BaseException, quirks: tuple[Quirks, ...], settings: Settings) -> Outcome:
    """The outcome of a run whose span says OK, but was ended while an exception passed through it."""
    if not quirks:
        return SUCCESS
    termination = termination_of(escaping)
    if termination == "success" or not any(quirk.hides_exception(termination) for quirk in quirks):
        return SUCCESS
    message = f"{type(escaping).__name__}: {render(escaping, VALUE_BYTES + LOOK_AHEAD)}"
    return Outcome(termination, redact_summary(message.removesuffix(": "), settings))


def failure_outcome(span: SpanView, settings: Settings, quirks: tuple[Quirks, ...] = ()) -> Outcome:
    """The outcome of a span that is taken to have failed. Its exception may show a pause or a cancellation instead."""
    exception = last_exception(span)
    type_names = []
    for type_name in (span.attributes.get(names.ERROR_TYPE), exception.get("exception.type")):
        if type_name and type_name != _UNKNOWN_ERROR_TYPE:
            type_names.append(str(type_name))

    message = span.status_text or exception.get("exception.message") or _error_attribute(span.attributes, quirks)
    if not message and type_names:
        message = type_names[0]
    message = _without_traceback(str(message))
    if inside := _GROUP_MEMBER.findall(str(exception.get("exception.stacktrace", ""))[-_MAX_SEARCHED_CHARS:]):
        message = f"ExceptionGroup: {'; '.join(dict.fromkeys(inside))}" if "sub-exception" in message else message
    summary = redact_summary(message, settings)
    if summary == WITHHELD and type_names:
        summary = f"{safe_name(type_names[0])}: {WITHHELD}"
    return Outcome(termination_named(type_names, message.lstrip()), summary)


def last_exception(span: SpanView) -> Attributes:
    """The attributes of the span's last `exception` event. Empty if it has none."""
    found: Attributes = {}
    for event in span.events:
        if event.name == "exception":
            found = event.attributes or {}
    return found


def _has_failed(span: SpanView, quirks: tuple[Quirks, ...]) -> bool:
    if span.status == STATUS_ERROR or span.attributes.get(names.ERROR_TYPE):
        return True
    for quirk in quirks:  # noqa: SIM110 - any() is slower, and this runs for every span
        if quirk.shows_failure(span):
            return True
    return False


def _error_attribute(attributes: Attributes, quirks: tuple[Quirks, ...]) -> str:
    for quirk in quirks:
        message = quirk.error_message(attributes)
        if message:
            return message
    error = json_object(attributes.get("error"))
    return first_text(error, "message") or first_text(attributes, "error") or ""


def _without_traceback(message: str) -> str:
    # LangChain in JavaScript gives the message, and then the stack, which starts with the type and the message again.
    text, _, stack = message.partition("\n\n")
    error_type, _, described = stack.partition(": ")
    if text and error_type.isidentifier() and described.startswith(text):
        return f"{error_type}: {text}"
    before_traceback, _, _ = message.partition(_TRACEBACK_START)
    return before_traceback or message
