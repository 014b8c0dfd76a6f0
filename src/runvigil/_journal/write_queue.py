"""The hand-over between the core's lock, under which records are put in order, and the disk."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from runvigil._guard import deferred_warnings, is_interrupt, log_deferred_warnings
from runvigil._journal.format import pack_length
from runvigil._journal.segments import SegmentWriter
from runvigil._locks import HostSafeLock

MAX_WAIT = 1.0  # seconds for which a thread waits on another's write
_MAX_BYTES = 64 * 2**20
_EXTRA_ITEMS = 64  # a writer also takes this many of the items that are staged while it writes

Action = Callable[[], object]


class WriteQueue:
    """Whoever stages an item then calls `write`, which writes all that is staged, in order, under the queue's own lock.

    So a record is on disk before the call that caused it returns. But if one thread's write stalls, the others wait
    until that write is a second old, and then leave their items for later.
    """

    def __init__(self, segments: SegmentWriter) -> None:
        self.lock = HostSafeLock()
        self.total_bytes = 0  # of all that was ever staged
        self.full_at = _MAX_BYTES  # only a stalled disk lets `total_bytes` pass this
        self._segments = segments
        self._items: deque[bytes | Action] = deque()  # history records, and other work on the files
        self._write_began_at = 0.0

    @property
    def is_stalled(self) -> bool:
        began_at = self._write_began_at
        return bool(began_at) and time.monotonic() - began_at > MAX_WAIT

    def stage_record(self, body: bytes) -> int:
        """Queue an encoded history record. Returns its size in the file."""
        record = pack_length(len(body)) + body  # as `framed`, without the call: every event comes here
        self._items.append(record)
        size = len(record)
        self.total_bytes += size
        return size

    def stage_and_remove(self, record: bytes, pending: dict[str, Any], key: str) -> None:
        """Stage `record` and remove `key` from `pending`. No call lies between, so an interrupt cannot part them."""
        self.total_bytes += len(record)
        if key in pending:
            del pending[key]
            self._items.append(record)

    def stage_action(self, action: Action, size: int = 0) -> None:
        """An action that an interrupt cuts short is run again, so it must allow that."""
        self.total_bytes += size
        self._items.append(action)

    def write(self, max_wait: float = MAX_WAIT) -> None:
        if not self.lock.try_run(self._write_staged, 0):
            began_at = self._write_began_at or time.monotonic()
            remaining = began_at + max_wait - time.monotonic()
            if remaining > 0:
                self.lock.try_run(self._write_staged, remaining)
        if deferred_warnings:
            log_deferred_warnings()

    def _write_staged(self) -> None:
        """An interrupt can come after any call. No call lies between taking a record and removing it from the queue."""
        items = self._items
        segments = self._segments
        # The turns are bounded, so that a slow disk cannot keep one thread writing the others' records for ever.
        turns = len(items) + _EXTRA_ITEMS
        self._write_began_at = time.monotonic()
        try:
            while items and turns:
                turns -= 1
                item = items[0]
                if type(item) is not bytes:
                    self._run_first(item)  # type: ignore[arg-type]
                    continue
                if segments.segment is not None:
                    segments.segment.unwritten += item
                del items[0]
            if turns:
                self.full_at = self.total_bytes + _MAX_BYTES
            segments.flush()
        finally:
            self._write_began_at = 0.0

    def _run_first(self, action: Action) -> None:
        try:
            action()
        except Exception as error:
            if not is_interrupt(error):  # a fault of ours, which must not block the queue
                del self._items[0]
            raise
        del self._items[0]
