"""The little that the meter reads of a request's body. The prompt is skipped, and never parsed."""

import re
from typing import Any, NamedTuple

import msgspec

_FORM_MODEL = re.compile(rb'name="model"\r\n\r\n([^\r]{1,200})\r\n')
_ATTACHMENT_BYTES = 8192
_STORED_PROMPT = b'"pmpt_'
# Where the APIs put the limit on the output: at the top, or in one of these tables.
_SETTINGS_KEYS = ("generationConfig", "generation_config", "inferenceConfig", "options")
_LIMIT_KEYS = (
    "max_completion_tokens",
    "max_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
    "num_predict",
)

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_KEYS_OF_LIMITS = frozenset({*_SETTINGS_KEYS, *_LIMIT_KEYS})
_WANTED_KEYS = _KEYS_OF_LIMITS | {"model"}


class BodySummary(NamedTuple):
    model: str | None = None  # empty for OpenAI's stored prompts, which name their model themselves
    max_tokens: int | None = None
    text_bytes: int | None = None


def summarize(body: object) -> BodySummary:
    """`body` is looked at only if it is bytes, text or a dict, so a stream is never used up."""
    if isinstance(body, dict):
        return _summary_of(body, _encoded_size(body))
    if not isinstance(body, bytes | bytearray | str):
        return BodySummary()
    try:
        raw_fields = _decode_fields(body)
        fields = {key: msgspec.json.decode(raw_fields[key]) for key in _WANTED_KEYS & raw_fields.keys()}
    except (msgspec.DecodeError, ValueError, RecursionError):
        return _summarize_leniently(body)
    if "model" not in fields and _STORED_PROMPT in bytes(raw_fields.get("prompt", b"")):
        fields["model"] = ""
    return _summary_of(fields, _text_bytes(body))


def _summarize_leniently(body: bytes | bytearray | str) -> BodySummary:
    """A form, or JSON that only Python would write, such as with NaN or half of a surrogate pair."""
    import json

    if not isinstance(body, str) and (match := _FORM_MODEL.search(body)):
        return BodySummary(match[1].decode(errors="replace"))
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return BodySummary()
    if not isinstance(fields, dict):
        return BodySummary()
    return _summary_of(fields, _text_bytes(body))


def _summary_of(fields: dict[str, Any], size: int | None) -> BodySummary:
    model = fields.get("model")
    if not isinstance(model, str):
        model = None
    return BodySummary(model, _max_tokens(fields), size)


def _max_tokens(fields: dict[str, Any]) -> int | None:
    if fields.keys().isdisjoint(_KEYS_OF_LIMITS):
        return None
    tables = [fields] + [fields[key] for key in _SETTINGS_KEYS if isinstance(fields.get(key), dict)]
    for table in tables:
        for key in _LIMIT_KEYS:
            limit = table.get(key)
            if type(limit) is int and limit > 0:  # to Ollama, -1 means that there is none
                return limit
    return None


def _text_bytes(body: bytes | bytearray | str) -> int:
    """An image takes far fewer tokens than its base64 would. Such a stretch of the body has no space or quote in it."""
    if len(body) <= _ATTACHMENT_BYTES:
        return len(body)
    data = body.encode(errors="replace") if isinstance(body, str) else body
    size = 0
    was_attachment = False
    for start in range(0, len(data), _ATTACHMENT_BYTES):
        stretch = data[start : start + _ATTACHMENT_BYTES]
        is_attachment = stretch.isascii() and not any(mark in stretch for mark in (b" ", b'"', b"\\u", b","))
        if not (is_attachment and was_attachment):
            size += len(stretch)
        was_attachment = is_attachment
    return size


def _encoded_size(body: dict[str, Any]) -> int | None:
    try:
        return _text_bytes(msgspec.json.encode(body))
    except (TypeError, ValueError, RecursionError):  # the application has an encoder of its own
        return None
