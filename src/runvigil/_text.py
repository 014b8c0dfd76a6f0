"""Text from outside runvigil, made safe to encode, to print and to store."""

import re
from typing import Protocol

from runvigil._patterns import lazy_pattern

# Control characters, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = lazy_pattern("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class LineReader(Protocol):
    """As much of a text file as it takes to read it line by line."""

    def readline(self, size: int, /) -> str: ...

    def seekable(self) -> bool: ...


def encodable(text: str) -> str:
    """Replace lone surrogates, which make an exporter lose its whole batch, and NUL, which some backends refuse."""
    if not text.isascii():
        # The round trip joins the halves of a surrogate pair, and replaces a half that stands alone.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\x00", "\ufffd")


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and direction overrides, so that `text` prints as one plain line."""
    return _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def cut(text: str, max_bytes: int, length: int | None = None) -> str:
    """Fit `text` into `max_bytes` of UTF-8. Text that was cut ends in a note of its whole length.

    Args:
        text: Text that has been through `encodable`.
        max_bytes: The limit, which includes the note.
        length: How many characters the whole had, if `text` is only its start.
    """
    length = length or len(text)
    head = text[: max_bytes + 1].encode()
    if len(head) <= max_bytes and length <= len(text):
        return text
    note = f"… [{length} chars]"
    room = max_bytes - len(note.encode())
    return head[:room].decode(errors="ignore") + note
