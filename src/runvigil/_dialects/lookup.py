"""Getting values out of a span's attributes, any of which may be missing or of the wrong type."""

import ast
import functools
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from runvigil._model.span import Attributes
from runvigil._patterns import lazy_pattern

MAX_JSON_CHARS = 256 * 1024
_MAX_REPR_CHARS = 4096
_MAX_ADDRESS_CHARS = 2048
_BRACE = lazy_pattern(r"[{}]")
_WHOLE_NUMBER = lazy_pattern(r"[0-9]{1,15}")


def first_value(attributes: Attributes, *keys: str) -> Any:
    """The value of the first of `keys` that has one, or None."""
    for key in keys:
        value = attributes.get(key)
        if value is not None:
            return value
    return None


def first_text(attributes: Attributes, *keys: str) -> str | None:
    """The value of the first of `keys` that holds text which is not empty, or None."""
    for key in keys:
        value = attributes.get(key)
        if value and isinstance(value, str):
            return value
    return None


def with_whole_numbers(attributes: Attributes) -> Attributes:
    """A copy in which "12" and 12.0 are 12. Micrometer writes every value as text, and JavaScript has only floats."""
    return {key: _as_whole_number(value) for key, value in attributes.items()}


def _as_whole_number(value: object) -> object:
    if isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value):
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def unquoted(value: object) -> object:
    """The text in a JSON string. Any other value is returned as it is."""
    if not isinstance(value, str) or not value.startswith('"'):
        return value
    text = json_value(value)
    if text is None:
        return value
    return text


def json_object(value: object) -> dict[str, Any]:
    """The object in an attribute that holds JSON text or a mapping. Empty for anything else."""
    if isinstance(value, str):
        if not value.startswith("{"):
            return {}
        value = json_value(value)
    if value is not None and isinstance(value, Mapping):
        return dict(value)
    return {}


def json_value(text: str) -> object:
    """The decoded text. None if it is too long or is not JSON, as when the SDK's length limit has cut it."""
    if len(text) > MAX_JSON_CHARS:
        return None
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def python_dict(text: object, start: int = 0) -> dict[str, Any]:
    """The small dict of plain values whose `repr` begins at `start`. Empty if there is none."""
    if not isinstance(text, str) or not text.startswith("{", start):
        return {}
    depth = 0
    for brace in _BRACE.finditer(text, start, start + _MAX_REPR_CHARS):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return _literal_dict(text[start : brace.end()])
    return {}


def _literal_dict(source: str) -> dict[str, Any]:
    try:
        value = ast.literal_eval(source)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def server_of(attributes: Attributes) -> tuple[str | None, int | None]:
    """The host and port that a span names. Some instrumentations put a whole URL in `server.address`."""
    address = first_text(attributes, "server.address")
    if address is None:
        return None, None
    host, port = host_and_port(address)
    stated_port = attributes.get("server.port")
    if type(stated_port) is int:
        port = stated_port
    return host, port


def host_and_port(address: str) -> tuple[str | None, int | None]:
    """Of a URL, or of a host with or without a port. A user name and a password in it are dropped."""
    if len(address) > _MAX_ADDRESS_CHARS:
        return None, None
    return _split_address(address)


@functools.lru_cache(maxsize=64)
def _split_address(address: str) -> tuple[str | None, int | None]:
    if "//" in address:
        return _split_url(address)
    if address.count(":") > 1 and "[" not in address:
        return _split_url(f"//[{address}]")  # an IPv6 address
    return _split_url(f"//{address}")


def _split_url(url: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(url)
        return parts.hostname, parts.port
    except ValueError:
        return None, None
