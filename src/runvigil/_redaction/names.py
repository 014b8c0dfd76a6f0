"""Names and ids: short, encodable, and with their credentials masked.

Reports group by them, so one that is masked ends in a digest of the original. The same name gives the same result in
every process, and two that differ only in their secret stay apart.
"""

import functools
from collections.abc import Callable

from runvigil._guard import reraise_interrupt
from runvigil._patterns import lazy_pattern
from runvigil._redaction.credentials import mask_credentials
from runvigil._redaction.plain import Opaque, read_plain
from runvigil._redaction.rendering import render
from runvigil._text import encodable

MAX_NAME_CHARS = 256

_MAX_READ_CHARS = 4096  # so that a secret across the cut is recognised, and long tokens get different digests
_DIGEST_CHARS = 12
_DIGEST_AT_END = lazy_pattern(rf"#[0-9a-f]{{{_DIGEST_CHARS}}}\Z")


def safe_name(value: object) -> str:
    """A name or an id as text. It is kept under every content setting, and a second pass changes nothing.

    Unlike content, an id of an unknown class is asked for its `str()`. By its class alone, all sessions whose ids are
    `ObjectId`s would be one session.
    """
    if type(value) is str and len(value) <= MAX_NAME_CHARS:
        return _safe_text(value)
    if isinstance(read_plain(value), Opaque):
        try:
            value = str(value)
        except Exception:  # it is named by its class
            reraise_interrupt()
    return key_name(value)


def safe_id(text: str) -> str:
    """As `safe_name`, for an id that comes only once. It is not remembered, and so pushes out no name that is."""
    return _cleaned(render(text, _MAX_READ_CHARS))


def key_name(key: object) -> str:
    """Like `safe_name`, for the key of a dict. None of its code is run."""
    return _safe_text(render(key, _MAX_READ_CHARS))


def masked_name(name: str, mask: Callable[[str], str]) -> str:
    """`name` after `mask`, with a digest if that changed it."""
    without_digest = _DIGEST_AT_END.sub("", name)
    masked = mask(without_digest)
    if masked == without_digest:
        return name[:MAX_NAME_CHARS]
    import hashlib  # it is slow to import, and few programs get here

    digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_CHARS]
    return f"{masked[: MAX_NAME_CHARS - _DIGEST_CHARS - 1]}#{digest}"


def _cleaned(name: str) -> str:
    if not name.isprintable():
        name = encodable(name)
    if mask_credentials(name) == name:
        return name[:MAX_NAME_CHARS]
    return masked_name(name, mask_credentials)


_safe_text = functools.lru_cache(maxsize=1024)(_cleaned)
