import enum
import json
import random
import subprocess
import sys
from collections import Counter, OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest
from opentelemetry.attributes import BoundedAttributes

from runvigil._config import Settings
from runvigil._redaction.rendering import render
from runvigil._redaction.values import event_fields, redact_content, redact_error, safe_name
from support.environments import environment
from support.lazy import LAZY_KINDS, lazy_values


class Colour(enum.Enum):
    RED = 1


class Size(enum.StrEnum):
    SMALL = "s"


class Level(enum.IntEnum):
    HIGH = 3


@dataclass(slots=True)
class Slotted:
    city: str
    pin: str = field(default="1234", repr=False)


@attrs.define
class WithAttrs:
    city: str
    pin: str = attrs.field(default="1234", repr=lambda pin: "****")


class Struct(msgspec.Struct):
    city: str


class Model(pydantic.BaseModel, extra="allow"):
    city: str
    note: str | None = None
    pin: str = pydantic.Field(default="1234", repr=False)

    @pydantic.computed_field
    def weather(self) -> str:
        raise AssertionError("a computed field was read")


PARIS = '{"city": "Paris"}'
PLAIN_DATA = [
    (OrderedDict(city="Paris"), PARIS),
    (defaultdict(list, city="Paris"), PARIS),
    (UserDict(city="Paris"), PARIS),
    (MappingProxyType({"city": "Paris"}), PARIS),
    (Counter("aa"), '{"a": 2}'),
    ({1: None, Colour.RED: True, (1, "a"): 2}, '{"1": null, "Colour.RED": true, "[1, \\"a\\"]": 2}'),
    ([deque([1]), {2}, frozenset([3]), UserList([4]), {5: 0}.keys()], "[[1], [2], [3], [4], [5]]"),
    (namedtuple("Point", "x y")(1, 2.5), "[1, 2.5]"),
    (Slotted("Paris"), PARIS),
    (WithAttrs("Paris"), PARIS),
    (Struct("Paris"), PARIS),
    (SimpleNamespace(city="Paris"), PARIS),
    (Model(city="Paris", more=1), '{"city": "Paris", "more": 1}'),
    ([Colour.RED, Size.SMALL, Level.HIGH], '["Colour.RED", "s", 3]'),
    (datetime(2026, 1, 2, 3, 4, tzinfo=UTC), "2026-01-02 03:04:00+00:00"),
    ([date(2026, 1, 2), time(3, 4), timedelta(seconds=90)], '["2026-01-02", "03:04:00", "0:01:30"]'),
    (Decimal("1.50"), "1.50"),
    (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (PurePosixPath("/etc/hosts"), "/etc/hosts"),
    ([b"abc", bytearray(2), memoryview(b"a")], '["<3 bytes>", "<2 bytes>", "<1 bytes>"]'),
    ([2**70, 2**5000], f'[{2**70}, "<integer of 5001 bits>"]'),
]


@pytest.mark.parametrize(("value", "text"), PLAIN_DATA, ids=[type(value).__name__ for value, _ in PLAIN_DATA])
def test_plain_data_is_readable(value, text):
    assert render(value, 200) == text


def random_json(rng, depth=0):
    kind = rng.randrange(7 if depth < 4 else 5)
    if kind == 5:
        return [random_json(rng, depth + 1) for _ in range(rng.randrange(5))]
    if kind == 6:
        return {f"k{index}": random_json(rng, depth + 1) for index in range(rng.randrange(5))}
    return [None, True, rng.randrange(-99, 99), rng.random(), 'é"\n' * rng.randrange(9)][kind]


def test_the_text_is_the_start_of_the_json_and_is_longer_than_the_room_if_cut():
    rng = random.Random(1)
    for _ in range(500):
        value = [random_json(rng)]
        room = rng.randrange(120)
        assert render(value, room)[: room + 1] == json.dumps(value, ensure_ascii=False)[: room + 1]


def test_a_collection_that_holds_itself_or_is_too_deep_is_cut():
    cycle = [1]
    cycle.append(cycle)
    deep = []
    for _ in range(20):
        deep = [deep]
    assert render(cycle, 200) == '[1, "…"]'
    assert render(deep, 200) == "[" * 12 + '"…"' + "]" * 12


@pytest.mark.parametrize("kind", LAZY_KINDS)
def test_a_lazy_object_is_never_touched(kind):
    touches = []
    lazy = lazy_values(touches)[kind]
    holders = [lazy, [lazy], {"rows": lazy}, Slotted(lazy), ValueError(lazy), KeyError(lazy), OSError("failed", lazy)]
    if kind in ("query", "proxy"):
        holders.append({lazy: 1})
    for value in holders:
        assert "unreadable" not in redact_content(value, Settings())
        assert "unreadable" not in redact_error(value, Settings())
        assert event_fields(value, Settings())
    assert touches == []


def test_an_object_that_is_not_plain_data_is_shown_by_its_class():
    values = lazy_values([])
    assert render(values["query"], 200) == "<Query>"
    assert render([values["proxy"], values["dict subclass"]], 200) == '["<Proxy>", "<LazyDict>"]'
    assert render(values["dataclass with a lazy field"], 200) == '{"orders": "<not loaded>"}'
    assert render(values["time in a zone with code"], 200) == "2026-01-02 00:00:00"


def lines_run(function):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        function()
    finally:
        sys.settrace(earlier)
    return lines


@pytest.mark.parametrize(
    "make",
    [
        lambda size: [0.5] * size,
        lambda size: dict.fromkeys(range(size)),
        lambda size: Slotted([[0.5] * size] * size),
        lambda size: ValueError([0.5] * size),
    ],
)
def test_a_larger_value_takes_no_more_work(make):
    small = make(1000)
    large = make(100_000)
    assert render(small, 200) == render(large, 200)
    assert lines_run(lambda: render(large, 200)) == lines_run(lambda: render(small, 200))


class BrokenError(Exception):
    def __str__(self):
        raise RuntimeError("no text")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValueError(), ""),
        (ValueError("no station"), "no station"),
        (KeyError("city"), "'city'"),
        (FileNotFoundError(2, "No such file", "a.txt"), "[Errno 2] No such file: 'a.txt'"),
        (ConnectionError(TimeoutError("timed out")), "timed out"),
        (RuntimeError({"code": 429}), '{"code": 429}'),
        (subprocess.CalledProcessError(1, ["ls"]), str(subprocess.CalledProcessError(1, ["ls"]))),  # varies by Python
        (BrokenError(), "<unreadable BrokenError>"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_is_shown_by_its_message(error, message):
    assert render(error, 200) == message


def test_the_attributes_of_an_sdk_event_are_fields():
    attributes = BoundedAttributes(attributes={"note": "hi", "seq": 2})
    assert event_fields(attributes, Settings()) == {"note": "hi", "data.seq": 2}


def test_ids_of_an_unknown_class_stay_distinct():
    class ObjectId:
        def __str__(self):
            return "65a1"

    assert safe_name(ObjectId()) == "65a1"


WITH_NUMPY = """
import numpy
from runvigil._redaction.rendering import render
scalars = [numpy.float64(0.5), numpy.float32(0.1), numpy.int64(3), numpy.bool_(True), numpy.str_("a")]
print(render([*scalars, numpy.datetime64("2026-01-02"), numpy.zeros(3)], 200))
"""


@pytest.mark.slow
def test_numpy_scalars_are_plain_data_and_arrays_are_not():
    python = environment("numpy", ["numpy>=2"])
    printed = subprocess.run([python, "-c", WITH_NUMPY], capture_output=True, text=True, check=True).stdout
    assert printed == '[0.5, 0.1, 3, true, "a", "2026-01-02", "<ndarray>"]\n'


def test_a_list_of_messages_gives_the_same_text_as_a_tuple_of_them_wherever_it_is_cut():
    """Only the list can take the quick way."""
    rng = random.Random(18)
    values = ["user", 'a "quoted" é', "word " * 9, 7, 2.5, None, ["a"]]
    for _ in range(2000):
        messages = [
            {key: rng.choice(values) for key in ("role", "content")[: rng.randrange(3)]}
            for _ in range(rng.randrange(4))
        ]
        room = rng.randrange(2, 120)
        assert render(messages, room) == render(tuple(messages), room)


@pytest.mark.parametrize("content", ["none", "preview", "full"])
def test_an_events_dict_gives_the_same_fields_as_an_ordered_dict(content):
    """Only the plain dict can take the quick way."""
    rng = random.Random(18)
    keys = ["step", "note", "seq", "", "password", "key", "k" * 300, 7, "a\x00"]
    values = [3, 2**63, True, 0.5, float("nan"), None, "plain", "word " * 50, "token=hunter2hunter2", "\ud800", [1]]
    settings = Settings(content=content)
    for _ in range(2000):
        data = {rng.choice(keys): rng.choice(values) for _ in range(rng.randrange(3))}
        fields = event_fields(data, settings)
        assert fields == event_fields(OrderedDict(data), settings)
        assert fields is not data
