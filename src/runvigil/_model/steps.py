"""A step of a run as the detectors see it: with its text before that is masked, cut or left out.

This text is only compared and searched. It is never written anywhere, and is let go when its run ends.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Literal

import msgspec

from runvigil._guard import reraise_interrupt
from runvigil._model.fingerprints import comparable_form
from runvigil._patterns import lazy_pattern
from runvigil._redaction.plain import Entries, Items, read_plain

Finish = Literal["cut_off", "filtered", "refused", "failed"]

# The tools by which an agent hands in its answer.
ANSWER_TOOLS = frozenset({"final_answer", "FinalAnswerTool", "final_result", "submit_answer", "submit_final_answer"})

_EMPTY_TEXTS = frozenset({"", "[]", "{}", "()", '""', "''", "null", "None"})
_MAX_BLANK_CHARS = 1024  # longer text is taken to have content, without a look
_FINISH_BY_REASON: dict[str, Finish] = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "max_output_tokens": "cut_off",
    "model_length": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "content_filter": "filtered",
    "content_filtered": "filtered",
    "guardrail_intervened": "filtered",
    "safety": "filtered",
    "image_safety": "filtered",
    "recitation": "filtered",
    "blocklist": "filtered",
    "prohibited_content": "filtered",
    "spii": "filtered",
    "refusal": "refused",
    "error": "failed",
    "failed": "failed",
    "malformed_function_call": "failed",
}
_WORD = lazy_pattern(r"[a-z_]+")


class Value(msgspec.Struct, frozen=True, gc=False):
    """A tool's arguments or result."""

    text: str | None = None  # JSON for plain data. None if it is not known, or cannot be read without running its code
    digest: int | None = None  # equal, within this process, for equal values. None if it cannot be compared whole


UNKNOWN_VALUE = Value()


class ToolStep(msgspec.Struct, gc=False):
    name: str
    arguments: Value = UNKNOWN_VALUE
    result: Value = UNKNOWN_VALUE  # of a call that failed, its error
    failed: bool = False
    is_empty: bool = False
    is_error: bool | None = None  # whether it failed or its result reads as an error, once a detector has looked
    span_id: str = ""  # `_aggregation/detection.py` sets this
    fingerprint: int | None = None  # equal for the same tool, arguments and result. None if a difference could hide

    def __post_init__(self) -> None:
        if self.arguments.digest is not None and self.result.digest is not None:
            self.fingerprint = hash((self.name, self.arguments.digest, self.result.digest))


class ModelStep(msgspec.Struct):
    read_text: Callable[[], str | None] | None = None  # few replies are needed, and finding the text takes time
    finish: Finish | None = None  # None for an ordinary end, or an unknown one
    asked_for_tools: bool | None = None
    cache_saving: Decimal | None = None  # had all its prompt come from the cache. None for a small or cached prompt

    # `_aggregation/detection.py` sets these.
    span_id: str = ""
    run_id: str = ""  # of the nearest span above that is known to be a run
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0  # without reasoning
    start: int = 0  # nanoseconds since the epoch
    end: int = 0

    @property
    def text(self) -> str | None:
        """None if it is not known."""
        return None if self.read_text is None else self.read_text()


def read_value(value: object) -> Value:
    """None of the value's own code is run."""
    if type(value) is str:
        return Value(value, hash(value))
    try:
        text, form = comparable_form(value)
    except Exception:
        reraise_interrupt()
        return UNKNOWN_VALUE
    return Value(text, hash(form))


def is_empty(result: object) -> bool:
    """Whether a tool returned None, blank text or an empty collection. An object that we cannot read is not empty."""
    plain = result if type(result) is str else read_plain(result)
    if isinstance(plain, str):
        return len(plain) < _MAX_BLANK_CHARS and plain.strip() in _EMPTY_TEXTS
    if isinstance(plain, (Items, Entries)):
        return plain.count == 0
    return plain is None or plain == b""


def finish_of(reasons: str | None) -> Finish | None:
    """What a provider's finish reason means. It may be spelled as an enum's member, or stand first in a list."""
    if reasons is None or reasons == "stop":
        return None
    first, _, _ = reasons[:200].lower().partition(",")
    return next((_FINISH_BY_REASON[word] for word in _WORD.findall(first) if word in _FINISH_BY_REASON), None)
