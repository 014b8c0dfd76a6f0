"""The user's values as attribute values: rendered, masked, and cut as the content setting says.

Masking comes before cutting, and covers some text past the cut. Otherwise a cut could leave the first half of a secret
in a form that no pattern recognises.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from runvigil._config import Content, Settings
from runvigil._guard import reraise_interrupt, warn_once
from runvigil._redaction.credentials import MASK, holds_a_secret, mask_credentials
from runvigil._redaction.handed import HandedContent
from runvigil._redaction.names import MAX_NAME_CHARS, key_name, masked_name
from runvigil._redaction.names import safe_name as safe_name
from runvigil._redaction.patterns import WITHHELD, compiled
from runvigil._redaction.plain import Entries, read_plain
from runvigil._redaction.rendering import render
from runvigil._redaction.secret_names import kind_of_name
from runvigil._text import cut, encodable

Value = str | bool | int | float

PREVIEW_CHARS = 200
VALUE_BYTES = 16 * 1024
LOOK_AHEAD = 16 * 1024  # the characters past the cut that are masked too
SHORT_LOOK_AHEAD = 280  # enough for the built-in patterns
MAX_EVENT_FIELDS = 64
MAX_EVENT_CHARS = 48 * 1024
MAX_SUMMARY_CHARS = 300

_EXCEPTION_NAME = r"(?:[a-z_]\w*\.)*(?:[A-Z]\w*)?(?:Error|Exception|Exceeded|Exit|Interrupt|Timeout)(?:: |\Z)"
_MAX_MAPPING_ENTRIES = 1000
_MAX_REMEMBERED_CHARS = 1024
_STREAM_TAIL_CHARS = 64  # enough to hold the start of any secret that cannot yet be recognised
_STREAM_SECRET_CHARS = 1024


def stricter_content(one: Content | None, other: Content) -> Content:
    """The content setting that keeps less."""
    if one is None:
        return other
    return min(one, other, key=("none", "preview", "full").index)


def redact_content(value: object, settings: Settings, length: int = 0) -> str | None:
    """An input, argument, result or output as text. None if the settings keep no content.

    Args:
        value: Any object. `render` says how it is shown.
        settings: Give the content setting and the user's mask hook.
        length: The length of the whole text, if `value` is only its start.
    """
    if settings.content == "none":
        return None
    is_short_text = type(value) is str and len(value) <= PREVIEW_CHARS
    if is_short_text and settings.mask is None and _is_harmless(value):  # as most values are
        return value  # type: ignore[return-value]
    limit = PREVIEW_CHARS if settings.content == "preview" else VALUE_BYTES
    return _redact(value, settings, limit, length)


@functools.lru_cache(maxsize=256)
def _is_harmless(text: str) -> bool:
    """Whether short text has nothing to clean or to mask. An agent's prompts all start alike, so it is remembered."""
    return encodable(text) == text and mask_credentials(text) == text


def redact_error(value: object, settings: Settings, handed: HandedContent | None = None) -> str:
    """The whole text of an error, as far as an attribute may hold it.

    Args:
        value: The error, or its message.
        settings: Give the content setting and the user's mask hook.
        handed: Under `content="none"`, the content to take out of it. Without this only an exception's name is kept.
    """
    if settings.content == "none":
        return _without_content(value, settings, handed)
    return _redact(value, settings, VALUE_BYTES)


def redact_summary(value: object, settings: Settings, handed: HandedContent | None = None) -> str:
    """The start of an error's message, on one line. The arguments are those of `redact_error`."""
    if settings.content == "none":
        return summary_line(_without_content(value, settings, handed))
    return " ".join(_redact(value, settings, MAX_SUMMARY_CHARS).split())


def summary_line(text: str) -> str:
    """The start of text that is redacted already, on one line."""
    return " ".join(_cut_whole(text, MAX_SUMMARY_CHARS, len(text)).split())


def redact_own_text(text: str, settings: Settings) -> str:
    """Text that holds no content, such as a sentence of ours. It is kept under every content setting."""
    return _redact(text, settings, VALUE_BYTES)


def redact_name(value: object, settings: Settings) -> str:
    """Like `safe_name`, and with the user's mask hook. A model's name must not come here, or it may lose its price."""
    name = safe_name(value)
    if settings.mask is None:
        return name
    return masked_name(name, lambda text: _mask(text, settings))


def redact_attribute(key: str, value: Any, settings: Settings) -> Any:
    """An attribute that other code set on a span of ours. It is masked but not cut. None if it is not to be kept."""
    if value is None or type(value) in (bool, int, float):
        return value
    if settings.content == "none":
        return None
    if isinstance(value, list | tuple):
        return tuple(redact_attribute(key, item, settings) for item in value)
    if isinstance(value, Mapping):
        return {safe_name(name): redact_attribute(f"{key}.{name}", item, settings) for name, item in value.items()}
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return value if redact_attribute(key, text, settings) == text else MASK.encode()
    text = encodable(str(value))
    if holds_a_secret(key, text):
        return MASK
    return _mask(text, settings)


def event_fields(data: object, settings: Settings, handed: HandedContent | None = None) -> dict[str, Value]:
    """The attributes of an event. Numbers and flags stay as they are, and all else is content.

    Args:
        data: A dict. Anything else, a mapping that computes its entries too, becomes the one field `value`.
        settings: Give the content setting and the user's mask hook.
        handed: Gets the content that is not kept.
    """
    if data is None:
        return {}
    pairs: Iterable[tuple[Any, Any]]
    if type(data) is dict:
        if settings.mask is None and settings.content != "none" and (plain := _plain_fields(data)):
            return plain
        pairs = data.items()
        count = len(data)
    else:
        pairs, count = _entries_of(data)
    fields: dict[str, Value] = {}
    room = MAX_EVENT_CHARS
    for position, (key, value) in enumerate(pairs):
        if position == MAX_EVENT_FIELDS or room < 0:
            fields["fieldsDropped"] = count - position
            break
        if type(key) is not str or len(key) > MAX_NAME_CHARS:
            key = key_name(key)
        name, may_name_a_secret = _field_name(key)
        if type(value) is not str and _is_attribute_number(value):
            fields[name] = value  # type: ignore[assignment]
        elif handed is not None:
            handed.add(value)
        elif value is not None:
            text = redact_content(value, settings)
            if text is not None:
                room -= len(text)
                if may_name_a_secret and holds_a_secret(name, text):
                    text = MASK
                fields[name] = text
    return fields


def _plain_fields(data: dict[Any, Any]) -> dict[str, Value] | None:
    """The quick way for numbers and short texts, with nothing to mask, cut or rename. None for other data."""
    if len(data) > MAX_EVENT_FIELDS:
        return None
    fields = data.copy()
    for key, value in fields.items():
        if type(key) is not str or len(key) > MAX_NAME_CHARS or not _is_plain_name(key):
            return None
        if type(value) is str:
            if len(value) > PREVIEW_CHARS or not _is_harmless(value):
                return None
        elif not _is_attribute_number(value):
            return None
    return fields


@functools.lru_cache(maxsize=1024)
def _is_plain_name(key: str) -> bool:
    return _field_name(key) == (key, False)


def _entries_of(data: object) -> tuple[Iterable[tuple[object, object]], int]:
    entries = read_plain(data)
    if isinstance(entries, Entries):
        return entries.pairs, entries.count
    return [("value", data)], 1


@functools.lru_cache(maxsize=1024)
def _field_name(key: str) -> tuple[str, bool]:
    """The name under which a field is kept, and whether a field of that name may hold a secret."""
    name = safe_name(key) or "_"
    if name == "seq":  # every event has a `seq` of ours
        name = "data.seq"
    return name, kind_of_name(name) is not None


def read_mapping(data: Any) -> object:
    """An event's data, as a dict if it is a mapping. One of the user's own class is asked for its entries.

    This is the one place where such code is run, since `Run.event` is declared to take any mapping.
    """
    if data is None or type(data) is dict:
        return data
    try:
        if issubclass(type(data), Mapping):
            return dict(itertools.islice(data.items(), _MAX_MAPPING_ENTRIES))
    except Exception:  # it is shown by its class
        reraise_interrupt()
    return data


class StreamMask:
    """Masks a secret that arrives in pieces, from the piece at which it can be recognised."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tail = ""  # the end of the text so far, in which a secret may have begun
        self._masked_tail = ""

    def next(self, piece: str) -> str:
        """The text to keep in place of `piece`. It is empty while a secret that is masked already goes on."""
        text = self._tail + encodable(piece[: VALUE_BYTES + LOOK_AHEAD])
        masked = _mask(text, self._settings)
        if masked == text:
            self._tail = text[-_STREAM_TAIL_CHARS:]
            self._masked_tail = self._tail
            return piece
        new_text = masked[_common_prefix_length(masked, self._masked_tail) :]
        if masked.endswith(MASK):  # the secret may go on, and only its start shows that it is one
            self._tail = text[:_STREAM_SECRET_CHARS]
        else:
            self._tail = masked[-_STREAM_TAIL_CHARS:]
        self._masked_tail = _mask(self._tail, self._settings)
        return new_text


def _common_prefix_length(first: str, second: str) -> int:
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))


def _without_content(error: object, settings: Settings, handed: HandedContent | None) -> str:
    """Credentials are masked first, since taking out a word such as "password" would hide them from the patterns."""
    message = _redact(error, settings, VALUE_BYTES)
    exception_name = compiled(_EXCEPTION_NAME).match(message)
    lead = "" if exception_name is None else exception_name[0]
    rest = message[len(lead) :]
    if not rest:
        return lead
    if handed is None:
        return lead + WITHHELD
    return lead + handed.remove_from(rest)


def _is_attribute_number(value: Any) -> bool:
    """Whether it is a flag or a number that OTLP and JSON can both carry."""
    if type(value) is int:
        return -(2**63) <= value < 2**63
    if type(value) is float:
        return math.isfinite(value)
    return type(value) is bool


def _redact(value: object, settings: Settings, limit: int, length: int = 0) -> str:
    """`limit` is `PREVIEW_CHARS`, which cuts by characters, or `VALUE_BYTES`, which cuts by bytes of UTF-8."""
    # What the user's hook looks for may be of any length.
    look_ahead = SHORT_LOOK_AHEAD if settings.mask is None else LOOK_AHEAD
    start = render(value, limit + look_ahead)
    if len(start) <= _MAX_REMEMBERED_CHARS and settings.mask is None and _is_harmless(start):
        text = start
    else:
        text = _mask(encodable(start), settings)
    is_whole = length <= len(start) <= limit + look_ahead
    if is_whole and len(text) <= PREVIEW_CHARS:  # as most values are
        return text

    if not is_whole and len(text) < len(start) and look_ahead < LOOK_AHEAD:
        # Masking shortened the text, which moves its end, and any half of a secret there, towards what is shown.
        start = render(value, limit + LOOK_AHEAD)
        text = _mask(encodable(start), settings)
        is_whole = length <= len(start) <= limit + LOOK_AHEAD

    length = length or _text_length(value)
    if is_whole:
        return _cut_whole(text, limit, length or len(start))
    text = _without_end(text)
    if limit == VALUE_BYTES:
        return cut(text, limit, length or len(start))
    return _cut_preview(text, limit, length)


def _text_length(value: Any) -> int:
    """0 for a value that is not text, whose length is unknown until all of it is rendered."""
    return str.__len__(value) if issubclass(type(value), str) else 0


def _without_end(text: str) -> str:
    """Drop the end of masked text that was cut, since half of a secret may be there. A lone mask stays."""
    keep = max(len(text) - SHORT_LOOK_AHEAD, len(MASK))
    return text[:keep]


def _cut_whole(text: str, limit: int, length: int) -> str:
    if limit == VALUE_BYTES:
        return cut(text, limit)
    if len(text) <= limit:
        return text
    return _cut_preview(text, limit, length)


def _cut_preview(text: str, limit: int, length: int) -> str:
    if length:
        return f"{text[:limit]}… [{length} chars]"
    return f"{text[:limit]}…"


def _mask(text: str, settings: Settings) -> str:
    text = mask_credentials(text)
    if settings.mask is None:
        return text
    try:
        return encodable(settings.mask(text))
    except Exception as error:
        reraise_interrupt()
        warn_once("mask", "runvigil: the mask hook failed with %s, so the value is left out", type(error).__name__)
        return MASK
