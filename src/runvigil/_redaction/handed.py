"""Under `content="none"`: taking the content that we were handed out of the errors that quote it.

An error may quote a value cut short, escaped or in another case, so the two are compared word by word.
"""

import re

from runvigil._guard import reraise_interrupt
from runvigil._patterns import lazy_pattern
from runvigil._redaction.patterns import WITHHELD
from runvigil._redaction.plain import Entries, Fields, Items, Opaque, read_plain

MAX_VALUES = 5000
MAX_CHARS = 512 * 1024
MAX_MESSAGE_CHARS = 1000

_MIN_PART_CHARS = 3  # a shorter word counts only where it stands alone in the content
_END_CHARS = 8  # a word with so much of its start or end in the content has been joined to something

# Text in quotes, an escape, a word, or one letter of a script that may have no spaces between its words.
_PIECE = lazy_pattern(
    r"""(?P<data> (?<![A-Za-z0-9]) b? (?P<quote>["'`]) .*? (?:(?P=quote)(?![A-Za-z0-9])|\Z)
        | \\(?:x\w\w|u\w{4}|U\w{8}|[nrt]) | %[0-9A-Fa-f]{2} )
    | [A-Za-z0-9]+ | [^\x00-\x7f]""",
    re.VERBOSE | re.DOTALL,
)
_SMALL_WORD = "(?:a|an|the|of|to|in|on|at|by|for|with|and|or|is|was|no|not)"  # alone, these tell nothing
_WITHHELD_IN_A_ROW = lazy_pattern(rf"\0(?:(?:[^\w\0]|_|\b(?i:{_SMALL_WORD})\b)*+\0)*")


class HandedContent:
    """The content of one top-level run and all beneath it. It is held in memory only, until that run is forgotten.

    Where there is too much to hold, or a value that we do not read, any word may be content, and no message is kept.
    """

    def __init__(self) -> None:
        self._texts: set[str] = set()
        self._values_left = MAX_VALUES
        self._chars_left = MAX_CHARS
        self._is_known = True

    def add(self, value: object) -> None:
        """Remember the text in `value` as it is now, since the agent may change it. It runs none of its code."""
        if not self._is_known:
            return
        is_read = False
        try:
            is_read = self._read(value)
        except Exception:  # it is nested too deeply, or another thread changed it meanwhile
            reraise_interrupt()
        finally:
            if not is_read:
                self._is_known = False
                self._texts = set()

    def remove_from(self, message: str) -> str:
        """The start of `message`, without what it has in quotes, and without any word that the content has too."""
        content = "\n".join(self._texts.copy()).casefold()
        if not self._is_known:
            return WITHHELD

        def replace(piece: re.Match[str]) -> str:
            if piece["data"] or _is_in(piece[0].casefold(), content):
                return "\0"
            return piece[0]

        marked = _PIECE.sub(replace, message[:MAX_MESSAGE_CHARS])
        if len(message) > MAX_MESSAGE_CHARS:
            marked += "\0"
        return _WITHHELD_IN_A_ROW.sub(WITHHELD, marked)

    def _read(self, value: object) -> bool:
        """False if some of it could not be remembered."""
        self._values_left -= 1
        if self._values_left < 0:
            return False
        if type(value) is str:
            return self._keep(value)
        plain = read_plain(value)
        if isinstance(plain, Items):
            return all(map(self._read, plain.values))
        if isinstance(plain, Entries):
            return all(self._read(key) and self._read(item) for key, item in plain.pairs)
        if isinstance(plain, Fields):
            return all(self._read(item) for _, item in plain.pairs)
        if isinstance(plain, Opaque | bytes | bytearray):
            return False
        return plain is None or isinstance(plain, bool) or self._keep(str(plain))

    def _keep(self, text: str) -> bool:
        if len(text) > MAX_CHARS:
            return False
        if text not in self._texts:
            self._texts.add(text)
            self._chars_left -= len(text)
        return self._chars_left >= 0


def _is_in(word: str, content: str) -> bool:
    if re.fullmatch(_SMALL_WORD, word):
        return False
    if word[:_END_CHARS] not in content and word[-_END_CHARS:] not in content:
        return False
    if len(word) >= _MIN_PART_CHARS or not word.isascii():
        return True
    return re.search(rf"{word}(?<![a-z0-9]{word})(?![a-z0-9])", content) is not None
