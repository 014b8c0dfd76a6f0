"""What counts as plain data, and how to read it without running the user's code.

A tool may return a lazy query, a proxy or a tensor. Even `len()`, `bool()` or `isinstance()` on one can send a query or
take seconds. So a value is judged by its class alone, and read through the methods of the built-in base class.
"""

import dataclasses
import functools
import gc
import itertools
from collections import OrderedDict, UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from types import MappingProxyType, MethodDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from runvigil._guard import reraise_interrupt
from runvigil._redaction.stored import (
    MISSING,
    cached_by_class,
    class_attribute,
    class_mro,
    class_name,
    instance_dict,
    stored_attribute,
)


class Items(msgspec.Struct):
    """The content of a list, a set or the like. `values` can be iterated once."""

    values: Iterable[object]
    count: int
    ordered: bool = True


class Entries(msgspec.Struct):
    """The content of a dict or the like. `pairs` can be iterated once."""

    pairs: Iterable[tuple[object, object]]
    count: int


class Fields(msgspec.Struct):
    """The fields of a dataclass or the like, without those that it keeps out of its `repr`."""

    pairs: Iterable[tuple[str, object]]
    count: int


class Opaque(msgspec.Struct, frozen=True):
    """A value that we cannot read, or not all of. Two with the same description may differ."""

    description: str


# The scalars are of exactly these types, never of a subclass. What a collection holds has not been read yet.
Plain = str | int | float | bool | bytes | bytearray | None | Items | Entries | Fields | Opaque
Reader = Callable[[Any], Plain]

_NOT_LOADED = Opaque("<not loaded>")
_ACCESS_METHODS = ("__iter__", "__len__", "__getitem__")


def read_plain(value: object) -> Plain:
    """The top level of `value` as plain data, in time that does not depend on how many items it has. Never raises."""
    cls = type(value)
    try:
        return _reader_for(cls)(value)
    except Exception:  # such as a half-built object, or a released memoryview
        reraise_interrupt()
        return Opaque(f"<unreadable {class_name(cls)}>")


def field_of(value: object, name: str) -> object:
    """The entry `name` of a dict, or the stored attribute `name` of any other object. None if there is none."""
    if issubclass(type(value), dict):
        return dict.get(value, name)  # type: ignore[call-overload]
    found = stored_attribute(value, name)
    return None if found is MISSING else found


@cached_by_class
def _reader_for(cls: type) -> Reader:
    if id(cls) in _EXACT_CLASS_READERS:
        return _EXACT_CLASS_READERS[id(cls)]
    for base in class_mro(cls):
        if id(base) in _BASE_CLASS_READERS:
            return _BASE_CLASS_READERS[id(base)]
        if id(base) in _COLLECTION_READERS:
            return _read_opaque if _overrides_access(cls, base) else _COLLECTION_READERS[id(base)]
    return _library_reader(cls) or _record_reader(cls) or _read_opaque


def _overrides_access(cls: type, base: type) -> bool:
    """Such a subclass may load its content on demand, so what it has stored says nothing."""
    return any(class_attribute(cls, method) is not class_attribute(base, method) for method in _ACCESS_METHODS)


def _library_reader(cls: type) -> Reader | None:
    """For classes that we know by name, so as not to import their packages."""
    base_names = [class_name(base) for base in class_mro(cls)]
    if base_names[0] == "BoundedAttributes" and cls.__module__ == "opentelemetry.attributes":
        return lambda attributes: Entries(attributes.items(), len(attributes))
    is_scalar = "generic" in base_names and "void" not in base_names  # a void is a row of a structured array
    if is_scalar and cls.__module__ == "numpy":
        return _read_numpy_scalar
    return None


def _record_reader(cls: type) -> Reader | None:
    if type(class_attribute(cls, "__dataclass_fields__")) is dict:
        return functools.partial(_read_record, [field.name for field in dataclasses.fields(cls) if field.repr])
    if issubclass(cls, msgspec.Struct):
        return functools.partial(_read_record, list(cls.__struct_fields__))
    attrs_fields = class_attribute(cls, "__attrs_attrs__")
    if attrs_fields is not MISSING:
        # `repr` can also be a function, whose purpose is often to hide a secret.
        return functools.partial(_read_record, [field.name for field in attrs_fields if field.repr is True])
    if any(class_name(base) == "BaseModel" for base in class_mro(cls)):
        return _pydantic_reader(cls)
    return None


def _pydantic_reader(cls: type) -> Reader | None:
    for attribute in ("__pydantic_fields__", "model_fields", "__fields__"):  # from the newest pydantic to version 1
        declared = class_attribute(cls, attribute)
        if type(declared) is dict:
            shown = [name for name, field in declared.items() if _is_shown_by_pydantic(field)]
            return functools.partial(_read_pydantic_model, shown)
    return None


def _is_shown_by_pydantic(field: Any) -> bool:
    info: Any = getattr(field, "field_info", field)  # version 1 keeps it one level down
    return bool(info.repr)


def _read_opaque(value: object) -> Opaque:
    return Opaque(f"<{class_name(type(value))}>")


def _read_record(names: list[str], value: object) -> Fields:
    pairs = []
    attributes = instance_dict(value)
    for name in names:
        stored = attributes[name] if name in attributes else stored_attribute(value, name)
        if stored is MISSING:
            stored = _NOT_LOADED
        pairs.append((name, stored))
    return Fields(pairs, len(pairs))


def _read_pydantic_model(names: list[str], model: object) -> Fields:
    """Fields that are None are left out. SDKs' models have so many that they would fill the preview."""
    pairs = [(name, stored) for name, stored in _read_record(names, model).pairs if stored is not None]
    extra = stored_attribute(model, "__pydantic_extra__")
    if type(extra) is dict:
        return Fields(itertools.chain(pairs, extra.items()), len(pairs) + len(extra))
    return Fields(pairs, len(pairs))


def _read_namespace(namespace: SimpleNamespace) -> Fields:
    attributes = instance_dict(namespace)
    return Fields(attributes.items(), len(attributes))


def _read_dict(value: dict[object, object]) -> Entries:
    return Entries(dict.items(value), dict.__len__(value))


def _read_dict_view(view: Collection[object]) -> Items:
    return Items(view, len(view))


def _items_reader(base: Any, ordered: bool = True) -> Reader:
    return lambda value: Items(base.__iter__(value), base.__len__(value), ordered)


def _read_user_collection(value: object) -> Plain:
    data = stored_attribute(value, "data")
    return _read_opaque(value) if data is MISSING else read_plain(data)


def _read_mapping_proxy(proxy: object) -> Plain:
    """The proxy's methods call those of the mapping behind it, and only the garbage collector can show that."""
    (mapping,) = gc.get_referents(proxy)
    return read_plain(mapping)


def _read_enum(member: Enum) -> Plain:
    name = stored_attribute(member, "_name_")
    if type(name) is not str:  # a combination of flags may have none
        return read_plain(stored_attribute(member, "_value_"))
    return f"{class_name(type(member))}.{name}"


def _read_datetime(value: datetime) -> Plain:
    if class_name(type(value)) == "NaTType":  # pandas' missing time holds the year 1
        return "NaT"
    if _is_built_in_zone(datetime.timetz(value).tzinfo):
        return datetime.isoformat(value, " ")
    return Opaque(f"{date.isoformat(value)} {datetime.time(value)}")


def _read_time(value: time) -> Plain:
    if _is_built_in_zone(value.tzinfo):
        return value.isoformat()
    return Opaque(value.replace(tzinfo=None).isoformat())


def _is_built_in_zone(zone: object) -> bool:
    """The offset of any other time zone comes from its own code."""
    return zone is None or type(class_attribute(type(zone), "utcoffset")) is MethodDescriptorType


def _read_numpy_scalar(scalar: Any) -> Plain:
    kind = scalar.dtype.kind
    if kind in "biu":  # boolean, signed or unsigned
        return read_plain(scalar.item())
    if kind == "f":
        return float(str(scalar))  # `item()` would turn a float32's 0.1 into 0.10000000149011612
    return str(scalar)


def _unchanged(value: Any) -> Any:
    return value


def _by_id(readers: dict[type, Reader]) -> dict[int, Reader]:
    return {id(cls): reader for cls, reader in readers.items()}


# A subclass of one of these is opaque, unless a table below has it.
_EXACT_CLASS_READERS = _by_id(
    {
        type(None): _unchanged,
        bool: _unchanged,
        bytes: _unchanged,
        bytearray: _unchanged,
        Opaque: _unchanged,
        memoryview: lambda view: Opaque(f"<{view.nbytes} bytes>"),
        MappingProxyType: _read_mapping_proxy,
        type({}.keys()): _read_dict_view,
        type({}.values()): _read_dict_view,
        type({}.items()): _read_dict_view,
        time: _read_time,
        complex: str,
        range: str,
        UUID: str,
        PosixPath: str,
        WindowsPath: str,
        PurePosixPath: str,
        PureWindowsPath: str,
    }
)
# These serve any subclass too. Of a class with several such bases, the first decides.
_BASE_CLASS_READERS = _by_id(
    {
        str: str.__str__,
        int: int.__int__,
        float: float.__float__,
        bytes: lambda data: Opaque(f"<{bytes.__len__(data)} bytes>"),
        Enum: _read_enum,
        Decimal: Decimal.__str__,
        datetime: _read_datetime,
        date: date.isoformat,
        timedelta: timedelta.__str__,
        SimpleNamespace: _read_namespace,
        BaseException: _read_opaque,
    }
)
# These serve a subclass that leaves the access to its content as it is.
_COLLECTION_READERS = _by_id(
    {
        dict: _read_dict,
        OrderedDict: _read_dict,
        list: _items_reader(list),
        tuple: _items_reader(tuple),
        deque: _items_reader(deque),
        set: _items_reader(set, ordered=False),
        frozenset: _items_reader(frozenset, ordered=False),
        UserDict: _read_user_collection,
        UserList: _read_user_collection,
    }
)
