"""An exception as the outcome of a run or a call."""

import re
import traceback

from runvigil._config import Settings
from runvigil._model.outcome import SUCCESS, Outcome, termination_of
from runvigil._patterns import lazy_pattern
from runvigil._recording.span_handle import SpanHandle
from runvigil._redaction.rendering import render
from runvigil._redaction.values import LOOK_AHEAD, VALUE_BYTES, redact_own_text, summary_line

_MAX_FRAMES = 20
_MAX_NAMED = 5  # of the exceptions in a group
_WHOLE_SENTENCES = ("BudgetExceeded", "RunStopped")  # their messages need no type before them
_FRAME_LINE = lazy_pattern(r'^ *(File "[^"\n]*", line \d+, in [\w<>.]+)$', re.MULTILINE)


def outcome_of(error: BaseException, handle: SpanHandle) -> tuple[Outcome, str]:
    """The outcome, which has one sentence, and as much of the exception's text as an attribute may hold."""
    termination = termination_of(error)
    if termination == "success":
        return SUCCESS, ""
    type_name = type(error).__name__
    message = _message_of(error)
    if type_name in _WHOLE_SENTENCES and type(error).__module__.startswith("runvigil"):
        text = redact_own_text(message, handle.settings)
        return Outcome(termination, summary_line(text)), text
    if not message:
        return Outcome(termination, type_name), type_name
    if handle.settings.content == "none":  # the type stays, whatever words the content has
        _, message = handle.error(message)
        text = f"{type_name}: {message}"
        return Outcome(termination, summary_line(text)), text
    if type_name not in _WHOLE_SENTENCES:
        message = f"{type_name}: {message}"
    summary, text = handle.error(message)
    return Outcome(termination, summary), text


def _message_of(error: BaseException) -> str:
    """A group's own message says only how many exceptions it has, so those are named."""
    if not isinstance(error, BaseExceptionGroup):
        return render(error, VALUE_BYTES + LOOK_AHEAD)
    inside = (f"{type(each).__name__}: {_message_of(each)}".removesuffix(": ") for each in _leaves(error))
    return "; ".join(dict.fromkeys(inside))


def _leaves(group: BaseExceptionGroup[BaseException]) -> list[BaseException]:
    """The first few exceptions in a group, at any depth."""
    leaves: list[BaseException] = []
    waiting = list(group.exceptions[:_MAX_NAMED])
    while waiting and len(leaves) < _MAX_NAMED:
        error = waiting.pop(0)
        if isinstance(error, BaseExceptionGroup):
            waiting[:0] = error.exceptions[:_MAX_NAMED]
        else:
            leaves.append(error)
    return leaves


def stack_of(error: BaseException, settings: Settings) -> str:
    """The innermost frames, without their source lines, which may hold anything."""
    if isinstance(error, BaseExceptionGroup):
        error = _leaves(error)[0]
    frames = list(traceback.walk_tb(error.__traceback__))[-_MAX_FRAMES:]
    lines = [f'File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}' for frame, line in frames]
    return redact_own_text("\n".join(lines), settings)


def redact_stack_trace(text: str, settings: Settings) -> str:
    """A traceback that other code wrote. Its messages and source lines may hold content."""
    if settings.content == "none":
        text = "\n".join(_FRAME_LINE.findall(text))
    return redact_own_text(text, settings)
