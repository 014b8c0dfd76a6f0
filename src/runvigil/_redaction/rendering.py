"""The start of any value as text, in time that does not depend on the value's size."""

from collections.abc import Iterable
from json.encoder import encode_basestring as quoted

from runvigil._guard import reraise_interrupt
from runvigil._redaction.plain import Entries, Fields, Items, Opaque, Plain, read_plain
from runvigil._redaction.stored import class_attribute, class_name

MAX_DEPTH = 12
MAX_INTEGER_BITS = 4096  # the time to write an integer in decimal grows with the square of its length

_MAX_FLAT_ENTRIES = 8
_MAX_FORMATTED_ARGUMENTS = 8
_SCALAR_CLASS_IDS = frozenset(id(cls) for cls in (str, bytes, int, float, bool, type(None)))
_EXCEPTION_ARGUMENTS = vars(BaseException)["args"]
# The message of these exceptions is `str()` or `repr()` of their arguments.
_ARGUMENT_FORMATTERS = tuple(
    class_attribute(cls, "__str__")
    for cls in (BaseException, AttributeError, ImportError, KeyError, NameError, OSError)
)


def render(value: object, room: int) -> str:
    """Plain data as JSON, text as it is, an exception as its message, and any other object as `<ItsClass>`.

    It runs none of the value's code, except the `__str__` of an exception that defines its own. It never raises.

    Args:
        value: Any object of the user's.
        room: The text stops soon after this many characters. It is longer than `room` if anything was left out.
    """
    if type(value) is str:
        return value[: room + 1]
    if type(value) is dict and (text := _flat_object(value, room)):
        return text
    if type(value) is list and (text := _flat_objects(value, room)):
        return text
    writer = _Writer(room, [])
    try:
        writer.write_unquoted(value)
    except Exception:  # such as a dict that another thread changes meanwhile
        reraise_interrupt()
        writer.pieces.append(f"<unreadable {class_name(type(value))}>")
    return "".join(writer.pieces)


class _Writer:
    """Writes JSON until its room is used up. `parents` are the ids of the collections that it is inside."""

    __slots__ = ("parents", "pieces", "room")

    def __init__(self, room: int, parents: list[int]) -> None:
        self.pieces: list[str] = []
        self.room = room
        self.parents = parents

    def write_unquoted(self, value: object) -> None:
        """Write a whole value, or a key. Text is quoted only inside a collection."""
        if type(value) is dict:
            self._write_object("", value, value.items())
        elif type(value) is list:
            self._write_array("", value, value)
        else:
            self._write_any("", value, quote=False)

    def _write(self, prefix: str, value: object) -> None:
        """JSON's own types are most of all data, so they do not go through `read_plain`."""
        if type(value) is str:
            text = prefix + quoted(value[: self.room + 1])
        elif type(value) is dict:
            flat = len(self.parents) < MAX_DEPTH and _flat_object(value, self.room - len(prefix))
            if not flat:
                return self._write_object(prefix, value, value.items())
            text = prefix + flat
        elif type(value) is list:
            return self._write_array(prefix, value, value)
        elif type(value) is float or (type(value) is int and value.bit_length() < MAX_INTEGER_BITS):
            text = f"{prefix}{value}"
        else:
            return self._write_any(prefix, value, quote=True)
        self.pieces.append(text)
        self.room -= len(text)
        return None

    def _write_any(self, prefix: str, value: object, quote: bool) -> None:
        plain = _read(value)
        if isinstance(plain, Items):
            self._write_array(prefix, value, plain.values)
        elif isinstance(plain, (Entries, Fields)):
            self._write_object(prefix, value, plain.pairs)
        else:
            self._append(prefix + _scalar_text(plain, self.room, quote))

    def _write_array(self, prefix: str, owner: object, values: Iterable[object]) -> None:
        if not self._enter(prefix, owner, "["):
            return
        separator = ""
        for value in values:
            if self.room < 0:
                break
            self._write(separator, value)
            separator = ", "
        self._leave("]")

    def _write_object(self, prefix: str, owner: object, pairs: Iterable[tuple[object, object]]) -> None:
        if not self._enter(prefix, owner, "{"):
            return
        separator = ""
        for key, value in pairs:
            if self.room < 0:
                break
            name = key if type(key) is str else self._key_text(key)
            self._write(f"{separator}{quoted(name[: self.room + 1])}: ", value)
            separator = ", "
        self._leave("}")

    def _enter(self, prefix: str, collection: object, bracket: str) -> bool:
        """Open a collection, unless it is too deep or contains itself."""
        if id(collection) in self.parents or len(self.parents) >= MAX_DEPTH:
            self._append(prefix + '"…"')
            return False
        self.parents.append(id(collection))
        self.pieces.append(prefix + bracket)
        self.room -= len(prefix) + 1
        return True

    def _leave(self, bracket: str) -> None:
        self.parents.pop()
        if self.room >= 0:
            self.pieces.append(bracket)
            self.room -= 1

    def _key_text(self, key: object) -> str:
        writer = _Writer(self.room, self.parents)
        writer.write_unquoted(key)
        return "".join(writer.pieces)

    def _append(self, text: str) -> None:
        self.pieces.append(text)
        self.room -= len(text)


def _flat_object(value: dict[object, object], room: int) -> str | None:
    """The quick way for a few short texts and numbers, as most messages and arguments are. None for any other dict."""
    if len(value) > _MAX_FLAT_ENTRIES:
        return None
    pairs = []
    for key, item in value.copy().items():  # another thread may change it meanwhile
        if type(key) is not str or len(key) > room:
            return None
        if type(item) is str and len(item) < room:
            pairs.append(f"{quoted(key)}: {quoted(item)}")
        elif type(item) is int and item.bit_length() < MAX_INTEGER_BITS:
            pairs.append(f"{quoted(key)}: {item}")
        else:
            return None
    text = "{" + ", ".join(pairs) + "}"
    return text if len(text) <= room else None


def _flat_objects(values: list[object], room: int) -> str | None:
    """The quick way for a few such dicts, as a short conversation is. None for any other list."""
    if len(values) > _MAX_FLAT_ENTRIES:
        return None
    texts = []
    for value in values.copy():
        room -= 2  # for the brackets, and then for each separator
        if type(value) is not dict or not (text := _flat_object(value, room)):
            return None
        texts.append(text)
        room -= len(text)
    return "[" + ", ".join(texts) + "]"


def _scalar_text(plain: Plain, room: int, quote: bool) -> str:
    literal = _json_literal(plain)
    if literal is not None:
        return literal
    text = _text(plain)[: room + 1]
    return quoted(text) if quote else text


def _json_literal(plain: Plain) -> str | None:
    """None for a value that JSON would write as a string."""
    if plain is None:
        return "null"
    if isinstance(plain, bool):
        return "true" if plain else "false"
    if isinstance(plain, float) or (isinstance(plain, int) and plain.bit_length() < MAX_INTEGER_BITS):
        return str(plain)
    return None


def _text(plain: Plain) -> str:
    if isinstance(plain, Opaque):
        return plain.description
    if isinstance(plain, int):
        return f"<integer of {plain.bit_length()} bits>"
    if isinstance(plain, bytes | bytearray):
        return f"<{len(plain)} bytes>"
    return str(plain)


def _read(value: object) -> Plain:
    """Like `read_plain`, but an exception stands for its message."""
    for _ in range(MAX_DEPTH):  # the message of an exception may be another exception
        if not issubclass(type(value), BaseException):
            break
        value = _exception_message(value)
    return read_plain(value)


def _exception_message(error: object) -> object:
    """`str(error)`, or else its arguments, where `str` would format an object of the user's or a large collection."""
    arguments = _EXCEPTION_ARGUMENTS.__get__(error)
    formatter = class_attribute(type(error), "__str__")
    formats_arguments = any(formatter is known for known in _ARGUMENT_FORMATTERS)
    if formats_arguments and not _are_few_scalars(arguments):
        return arguments[0] if len(arguments) == 1 else arguments
    try:
        return str(error)
    except Exception:
        reraise_interrupt()
        return Opaque(f"<unreadable {class_name(type(error))}>")


def _are_few_scalars(arguments: tuple[object, ...]) -> bool:
    if len(arguments) > _MAX_FORMATTED_ARGUMENTS:
        return False
    return all(id(type(argument)) in _SCALAR_CLASS_IDS for argument in arguments)
