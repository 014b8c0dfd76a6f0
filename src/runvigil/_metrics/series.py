"""The values that one process reports, by instrument and labels."""

from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal

from runvigil._guard import warn_once
from runvigil._journal.unreported import Correction, Point
from runvigil._metrics.instruments import LAST_SUCCESS, Instrument, Labels
from runvigil._pricing.charges import EXACT, exact_add
from runvigil._redaction.values import safe_name

MAX_LABEL_VALUES = 100
OTHER = "_other"

Amount = int | Decimal


class Series:
    def __init__(self) -> None:
        self.counters: defaultdict[Instrument, dict[Labels, Amount]] = defaultdict(dict)
        self.gauges: defaultdict[Instrument, dict[Labels, float]] = defaultdict(dict)
        self._labels: defaultdict[str, dict[str, Labels]] = defaultdict(dict)
        self._pending_corrections: dict[tuple[Instrument, Labels], Amount] = {}

    @property
    def is_empty(self) -> bool:
        return not any(self.counters.values()) and not any(self.gauges.values())

    def label(self, key: str, value: str) -> Labels:
        """One label, or none for an empty value. Past the limit, all new values of a key share one."""
        known = self._labels[key]
        if value in known:
            return known[value]
        if not value:
            return ()
        if len(known) >= MAX_LABEL_VALUES:
            message = 'runvigil: the metrics have %d values of %s; further ones are counted as "%s"'
            warn_once(("labels", key), message, MAX_LABEL_VALUES, key, OTHER)
            return ((key, OTHER),)
        known[value] = ((key, safe_name(value)),)
        return known[value]

    def add(self, counter: Instrument, labels: Labels, amount: Amount, kind: Labels = ()) -> None:
        """`kind` is a further label for amounts that cannot stand for one another, such as input and output tokens."""
        if self._pending_corrections:
            amount = _minus(amount, self._pending_corrections.pop((counter, kind), 0))
            if amount < 0:
                self._pending_corrections[counter, kind] = _minus(0, amount)
                amount = 0
        values = self.counters[counter]
        labels += kind
        values[labels] = _plus(values.get(labels, 0), amount)

    def subtract_from_next(self, counter: Instrument, labels: Labels, amount: Amount, kind: Labels = ()) -> None:
        """A counter must never fall, so this comes out of what is added next, whatever its labels."""
        pending = self._pending_corrections.get((counter, kind), 0)
        self._pending_corrections[counter, kind] = _plus(pending, amount)

    def note_success(self, labels: Labels, at: float) -> None:
        last_success = self.gauges[LAST_SUCCESS]
        last_success[labels] = max(last_success.get(labels, 0), at)

    def merge(self, other: "Series") -> None:
        """Add the counts and the successes of another process."""
        for counter, values in other.counters.items():
            own = self.counters[counter]
            for labels, amount in values.items():
                own[labels] = _plus(own.get(labels, 0), amount)
        for labels, at in other.gauges[LAST_SUCCESS].items():
            self.note_success(labels, at)

    def lasting_copy(self) -> "Series":
        """The values that stay true when the process has gone: its counts and its successes."""
        copy = Series()
        for counter, values in self.counters.items():
            copy.counters[counter] = dict(values)
        copy.gauges[LAST_SUCCESS] = dict(self.gauges[LAST_SUCCESS])
        return copy

    def points(self, process_labels: dict[str, str]) -> list[Point]:
        found = []
        by_instrument: Mapping[Instrument, Mapping[Labels, Amount | float]] = {**self.counters, **self.gauges}
        for instrument, values in by_instrument.items():
            for labels, value in values.items():
                found.append(Point(instrument.name, dict(labels) | process_labels, as_number(value)))
        return found

    def corrections(self) -> tuple[Correction, ...]:
        pending = self._pending_corrections.items()
        return tuple(Correction(counter.name, dict(kind), str(amount)) for (counter, kind), amount in pending)


def as_number(value: Amount | float) -> float:
    return float(value) if isinstance(value, Decimal) else value


def _plus(one: Amount, other: Amount) -> Amount:
    if type(one) is int and type(other) is int:
        return one + other
    return exact_add(one, other)


def _minus(one: Amount, other: Amount) -> Amount:
    if type(one) is int and type(other) is int:
        return one - other
    return EXACT.subtract(one, other)
