"""One way to read a provider's data, whether it is an SDK's object or a dict with snake_case or camelCase keys."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

from runvigil._guard import reraise_interrupt
from runvigil._patterns import lazy_pattern


class Fields(Protocol):
    def get(self, name: str, /) -> Any:
        """The value under a snake_case name, or None."""


_NO_FIELDS: Fields = {}
_MAX_KEY_CHARS = 63
_MAX_WORD_CHARS = 40
_MAX_KNOWN_KEYS = 2048
_WORD_BREAK = lazy_pattern(r"(?<=[a-z0-9])(?=[A-Z])|-")
# An object with one of these is never read. Even a property, like `.text` of an HTTP response, may consume its stream.
_STREAM_METHODS = ("__next__", "__anext__", "__aiter__", "__enter__", "__aenter__", "read", "parse")

_snake_case_keys: set[str] = set()  # those seen so far. A provider's replies all have the same few


class _AttributeFields:
    __slots__ = ("_source",)

    def __init__(self, source: object) -> None:
        self._source = source

    def get(self, name: str, /) -> Any:
        try:
            return getattr(self._source, name, None)
        except Exception:  # Vertex's `.text`, for one, raises on a part that is a tool call
            reraise_interrupt()
            return None


def fields_of(source: Any) -> Fields:
    """The fields of any value. None and streams have none."""
    if type(source) is dict and _snake_case_keys.issuperset(source):
        return source
    if source is None:
        return _NO_FIELDS
    kind = _kind_of(type(source))  # type: ignore[arg-type]
    if kind == "pydantic":
        # A missing attribute is slow on a pydantic model, and most that we ask for are missing.
        declared: dict[str, Any] = source.__dict__
        extra: dict[str, Any] | None = getattr(source, "__pydantic_extra__", None)
        if extra:
            return declared | extra
        return declared
    if kind == "mapping":
        return _in_snake_case(source)
    if kind == "stream":
        return _NO_FIELDS
    return _AttributeFields(source)


def fields_of_each(source: Any) -> Iterable[Fields]:
    """The fields of each member of a list. An iterator is left unread, since reading would use it up."""
    if type(source) is list:
        return map(fields_of, source)
    if source and _kind_of(type(source)) == "list":  # type: ignore[arg-type]
        return map(fields_of, source)
    return ()


def is_stream(source: Any) -> bool:
    return _kind_of(type(source)) == "stream"  # type: ignore[arg-type]


def first_present(source: Fields, *names: str) -> Any:
    """The value of the first of these fields that is not None."""
    for name in names:
        value = source.get(name)
        if value is not None:
            return value
    return None


def lower_name(value: object) -> str:
    """A short ASCII string, or the name of an enum's member, in lower case. Anything else gives an empty string."""
    if type(value) is not str:
        value = getattr(value, "name", value)
    if isinstance(value, str) and value.isascii():
        return value[:_MAX_WORD_CHARS].lower()
    return ""


def _in_snake_case(source: Mapping[str, Any]) -> Fields:
    try:
        all_keys = "".join(source)  # the quickest way to check them all
    except TypeError:  # some key is not a string
        return _in_snake_case({key: value for key, value in source.items() if isinstance(key, str)})
    if all_keys == all_keys.lower() and "-" not in all_keys:
        if len(_snake_case_keys) < _MAX_KNOWN_KEYS and len(all_keys) < _MAX_KNOWN_KEYS:
            _snake_case_keys.update(source)
        return source
    return {_snake_case(key): value for key, value in source.items() if len(key) <= _MAX_KEY_CHARS}


@functools.lru_cache(maxsize=1024)
def _snake_case(key: str) -> str:
    return _WORD_BREAK.sub("_", key).lower()


@functools.lru_cache(maxsize=256)
def _kind_of(cls: type) -> Literal["mapping", "list", "pydantic", "stream", "object"]:
    if issubclass(cls, Mapping):
        return "mapping"
    if issubclass(cls, Sequence) and not issubclass(cls, str | bytes | bytearray | memoryview):
        return "list"
    if hasattr(cls, "model_construct"):
        return "pydantic"
    if any(hasattr(cls, method) for method in _STREAM_METHODS):
        return "stream"
    return "object"
