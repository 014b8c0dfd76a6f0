"""Reading what an object has stored, without running any of its code.

`getattr`, `vars` and `isinstance` all can: through a property, `__getattr__`, `__getattribute__`, or the `__class__`
of a proxy. So this module goes to the class's own dict, the instance's dict and the slots.
"""

from collections.abc import Callable, Mapping
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

MISSING: Any = object()
MAX_CACHED_CLASSES = 2048

# `cls.__name__` and the like would go through the metaclass.
class_name: Callable[[type], str] = vars(type)["__name__"].__get__
class_mro: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
class_namespace: Callable[[type], Mapping[str, Any]] = vars(type)["__dict__"].__get__


def cached_by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Like `functools.cache`, but by the identity of the class, since a metaclass can define `__hash__`."""
    cache: dict[int, tuple[type, T]] = {}  # holding the class keeps its id from being reused

    def cached(cls: type) -> T:
        entry = cache.get(id(cls))
        if entry is None:
            if len(cache) >= MAX_CACHED_CLASSES:  # some programs make classes without end
                cache.clear()
            entry = (cls, function(cls))
            cache[id(cls)] = entry
        return entry[1]

    return cached


def class_attribute(cls: type, name: str) -> Any:
    """What the class or a base defines under `name`, or `MISSING`. A descriptor is returned, not called."""
    for base in class_mro(cls):
        namespace = class_namespace(base)
        if name in namespace:
            return namespace[name]
    return MISSING


def instance_dict(value: object) -> dict[str, Any]:
    """The object's `__dict__`, not to be changed. Empty if it has none, or if a proxy's property stands in for it."""
    descriptor = _layout(type(value)).instance_dict
    if descriptor is None:
        return {}
    attributes = descriptor.__get__(value)
    return attributes if type(attributes) is dict else {}


def stored_attribute(value: object, name: str) -> object:
    """An attribute in the object's slots or dict, or a constant of its class. `MISSING` if code would have to run."""
    slot = _layout(type(value)).slots.get(name)
    if slot is not None:
        return _slot_value(slot, value)
    attributes = instance_dict(value)
    if name in attributes:
        return attributes[name]
    constant = class_attribute(type(value), name)
    if constant is MISSING or class_attribute(type(constant), "__get__") is not MISSING:
        return MISSING
    return constant


def stored_attributes(value: object) -> dict[str, object]:
    """All that the object holds in its slots and dict."""
    attributes = instance_dict(value).copy()
    for name, slot in _layout(type(value)).slots.items():
        stored = _slot_value(slot, value)
        if stored is not MISSING:
            attributes[name] = stored
    return attributes


class _Layout(msgspec.Struct, frozen=True):
    """Where the instances of a class keep their attributes. The interpreter itself implements these descriptors."""

    instance_dict: GetSetDescriptorType | MemberDescriptorType | None
    slots: dict[str, MemberDescriptorType]


@cached_by_class
def _layout(cls: type) -> _Layout:
    slots: dict[str, MemberDescriptorType] = {}
    for base in reversed(class_mro(cls)):
        namespace = class_namespace(base)
        if "__slots__" in namespace:
            slots |= {name: member for name, member in namespace.items() if type(member) is MemberDescriptorType}
    descriptor = class_attribute(cls, "__dict__")
    if type(descriptor) is GetSetDescriptorType or type(descriptor) is MemberDescriptorType:
        return _Layout(descriptor, slots)
    return _Layout(None, slots)


def _slot_value(slot: MemberDescriptorType, value: object) -> object:
    try:
        return slot.__get__(value)
    except AttributeError:  # it was never set
        return MISSING
