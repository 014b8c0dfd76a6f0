"""One pass over a queue of batches: send what the backend takes, and find the spans that it never will.

A refused request is halved until single spans are left. Those that are refused alone are suspects, since an outage
looks the same. A suspect is a bad span only if all of this holds:

- It has a witness: another span was accepted after it was first refused, so the backend was storing spans.
- It is refused again and again, while control requests, which hold no span, are accepted in between.
- No other suspect goes through on a later try, which would show a backend that comes and goes.

A control request cannot replace the witness, since many backends answer it without touching their storage. But a few
suspects at a time need no witness in the same pass: those whose status blames the request, as 400 does, and those
that were also refused in an earlier pass, if another queue's spans were accepted just now. The second is how a dead
process's last span is set aside, although nothing will ever follow it in its queue.
"""

import itertools
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec

from runvigil._config.standard import count_of
from runvigil._export.verdict import Verdict, VerdictKind
from runvigil._journal.outbox import BATCH_BYTES, BATCH_SPANS, Batch

MAX_REFUSALS = 32  # in a row, before a pass stops halving requests
MAX_REFUSALS_IN_OUTAGE = 2  # the same, while the control request is refused too
EXTRA_REFUSALS = 2  # for later batches, sent whole, so that one batch of bad spans does not hold up the queue
MIN_WITNESSES_WITHOUT_CONTROL = 3  # accepted requests, where the backend refuses control requests
MAX_UNWITNESSED = 4  # spans that are set aside with no witness in their pass, before another span must be accepted
MAX_WITNESS_AGE = 2.0  # seconds, for a request that was accepted in an earlier pass
MAX_REMEMBERED_SUSPECTS = 1000
CONFIRMATION_ROUNDS = 5


class _BackendDown(Exception):
    """An answer showed that no request would be accepted now."""


class _Suspect(msgspec.Struct, frozen=True):
    span: bytes
    batch: Batch
    blamed_by_status: bool
    accepted_before: int  # how many requests of this pass were accepted before the span's first refusal


class DrainHistory:
    """What the passes of one exporter leave for the next."""

    def __init__(self) -> None:
        self.max_request_spans = min(count_of("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or BATCH_SPANS, BATCH_SPANS)
        self.random = random.Random(0)
        self.unwitnessed_left = MAX_UNWITNESSED
        self.suspect_hashes: deque[int] = deque(maxlen=MAX_REMEMBERED_SUSPECTS)
        self.accepted_at: float | None = None  # of the last request with spans; None if that was not accepted

    def was_just_accepting(self) -> bool:
        """Whether the last request with spans was accepted, a moment ago."""
        return self.accepted_at is not None and time.monotonic() - self.accepted_at < MAX_WITNESS_AGE


class Drain:
    """One pass. Make a new one for each.

    Args:
        export: Sends one request.
        set_aside: Takes the bad spans, before they leave their batch.
        lost: Hears how many spans were in a file that has vanished.
        history: Of this exporter's earlier passes. This pass adds to it.
    """

    def __init__(
        self,
        export: Callable[[Sequence[bytes]], Verdict],
        set_aside: Callable[[list[bytes]], None],
        lost: Callable[[int], None],
        history: DrainHistory,
    ) -> None:
        self._export = export
        self._set_aside = set_aside
        self._lost = lost
        self._history = history
        self._follows_acceptance = history.was_just_accepting()
        self._accepted = 0
        self._refusals_in_a_row = 0
        self._control_accepted: bool | None = None  # None until one has been sent
        self._has_untried_spans = False
        self._was_interrupted = False
        self._suspects: list[_Suspect] = []
        self._emptied: set[Batch] = set()

    def run(self, queue: deque[Batch]) -> bool:
        """Send the batches that are in `queue` now, and remove the empty ones. False if any span of them is left."""
        batches = list(queue)
        try:
            for batch in batches:
                if self._refusals_in_a_row >= self._refusal_limit + EXTRA_REFUSALS:
                    self._has_untried_spans = True
                    break
                self._send_batch(batch)
                self._requeue(batch, queue)
            self._judge_suspects()
        except _BackendDown:
            self._was_interrupted = True
        self._history.suspect_hashes.extend(hash(suspect.span) for suspect in self._suspects)
        for batch in {suspect.batch for suspect in self._suspects} & self._emptied:
            self._requeue(batch, queue)
        return self._emptied.issuperset(batches)

    @property
    def is_backend_down(self) -> bool:
        """Whether the answers so far point to an outage, and not to bad spans."""
        return self._was_interrupted or (self._control_accepted is False and not self._accepted)

    @property
    def _refusal_limit(self) -> int:
        return MAX_REFUSALS_IN_OUTAGE if self.is_backend_down else MAX_REFUSALS

    def _requeue(self, batch: Batch, queue: deque[Batch]) -> None:
        """Remove an empty batch. One with refused spans goes to the back, so that the next pass tries others first."""
        with suppress(ValueError):
            queue.remove(batch)
            if batch not in self._emptied:
                queue.append(batch)

    def _send_batch(self, batch: Batch) -> None:
        spans = self._load(batch)
        delivered: set[int] = set()  # by identity, which saves hashing every byte
        try:
            for request in _requests_of(spans, self._history.max_request_spans):
                self._send_or_halve(request, batch, delivered)
        finally:
            if delivered or not spans:
                self._keep(batch, [span for span in spans if id(span) not in delivered])

    def _send_or_halve(self, request: list[bytes], batch: Batch, delivered: set[int]) -> None:
        accepted_before = self._accepted
        parts = [request]
        while parts:
            part = parts.pop()
            verdict = self._send(part)
            if verdict.received:
                delivered.update(map(id, part))
                continue
            if self._control_accepted is None:
                self._control_accepted = self._send_control()
            if len(part) == 1:
                blamed = verdict.kind is VerdictKind.REJECTED
                self._suspects.append(_Suspect(part[0], batch, blamed, accepted_before))
            else:
                parts += self._halves(part)
            if parts and self._refusals_in_a_row >= self._refusal_limit:
                self._has_untried_spans = True
                return

    def _halves(self, spans: list[bytes]) -> list[list[bytes]]:
        """Cut at a different place each time, so that a pass that gives up early does not always try the same spans."""
        offset = self._history.random.randrange(len(spans))
        rotated = spans[offset:] + spans[:offset]
        middle = len(spans) // 2
        return [rotated[middle:], rotated[:middle]]

    def _judge_suspects(self) -> None:
        witnessed = [suspect for suspect in self._suspects if self._witnesses_of(suspect) >= self._min_witnesses]
        unwitnessed = [suspect for suspect in self._suspects if self._witnesses_of(suspect) < self._min_witnesses]
        if not self._need_no_witness(unwitnessed):
            unwitnessed = []
        suspects = witnessed + unwitnessed
        if not suspects:
            self._vary_pass_length()
        elif self._are_always_refused(suspects):
            self._set_aside([suspect.span for suspect in suspects])
            self._remove(suspects)
            self._history.unwitnessed_left -= len(unwitnessed)

    def _vary_pass_length(self) -> None:
        """Sometimes try a suspect again. If passes were alike, a rate limit could let only their controls through."""
        if self._suspects and self._control_accepted and self._history.random.random() < 0.5:
            self._try_again(self._suspects[0])

    def _try_again(self, suspect: _Suspect) -> bool:
        received = self._send([suspect.span]).received
        if received:
            self._remove([suspect])
        return received

    @property
    def _min_witnesses(self) -> int:
        return 1 if self._control_accepted else MIN_WITNESSES_WITHOUT_CONTROL

    def _witnesses_of(self, suspect: _Suspect) -> int:
        return self._accepted - suspect.accepted_before

    def _need_no_witness(self, suspects: list[_Suspect]) -> bool:
        if not self._control_accepted or self._has_untried_spans:
            return False
        if len(suspects) > self._history.unwitnessed_left:
            return False
        if all(suspect.blamed_by_status for suspect in suspects):
            return True
        refused_earlier = all(hash(suspect.span) in self._history.suspect_hashes for suspect in suspects)
        return refused_earlier and self._follows_acceptance and not self._accepted

    def _are_always_refused(self, suspects: list[_Suspect]) -> bool:
        """Alternate tries and control requests in runs of growing length, which no rate limit keeps step with."""
        for length in range(1, CONFIRMATION_ROUNDS + 1):
            for suspect in suspects * math.ceil(length / len(suspects)):
                if self._try_again(suspect):
                    return False
            for _ in range(length):
                if self._send_control() != self._control_accepted:
                    return False
        return True

    def _send(self, spans: list[bytes]) -> Verdict:
        verdict = self._export(spans)
        self._history.accepted_at = None
        if verdict.received:
            self._history.accepted_at = time.monotonic()
            self._history.unwitnessed_left = MAX_UNWITNESSED
            self._accepted += 1
            self._refusals_in_a_row = 0
        elif verdict.may_be_a_bad_span:
            self._refusals_in_a_row += 1
        else:
            raise _BackendDown
        return verdict

    def _send_control(self) -> bool:
        verdict = self._export([])
        if verdict.kind is VerdictKind.UNAVAILABLE:
            raise _BackendDown
        return verdict.received

    def _load(self, batch: Batch) -> list[bytes]:
        try:
            return batch.load()
        except FileNotFoundError:
            self._lost(batch.count)
            return []

    def _remove(self, suspects: list[_Suspect]) -> None:
        gone = {suspect.span for suspect in suspects}
        for batch in {suspect.batch for suspect in suspects}:
            self._keep(batch, [span for span in self._load(batch) if span not in gone])

    def _keep(self, batch: Batch, spans: list[bytes]) -> None:
        batch.keep(spans)
        if not spans:
            self._emptied.add(batch)


def _requests_of(spans: list[bytes], max_spans: int) -> Iterator[list[bytes]]:
    """A batch is one request, unless the user wants smaller ones, or it holds a process's many killed runs."""
    start = 0
    while start < len(spans):
        sizes = itertools.accumulate(len(span) for span in spans[start : start + max_spans])
        count = max(sum(size <= BATCH_BYTES for size in sizes), 1)
        yield spans[start : start + count]
        start += count
