"""The lock that guards our state, made so that it can never hang the host."""

import _thread
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_WAIT = 1.0  # seconds

_every_lock: set[weakref.ref["HostSafeLock"]] = set()


class HostSafeLock:
    """A re-entrant lock with a bounded wait, which an interrupt cannot leave held.

    Python may run a signal handler or a finalizer in the middle of our code, and that code may record a run, or wait
    for a thread that is recording one. Hence re-entrant and bounded. It takes a function, not a `with` block, because
    `KeyboardInterrupt` can arrive as a context manager's `__exit__` begins.
    """

    def __init__(self) -> None:
        lock: Any = _thread.RLock()  # the native one, which gevent and eventlet leave as it is
        self._lock = lock
        self.is_held: Callable[[], bool] = lock._is_owned  # by the calling thread
        _every_lock.add(weakref.ref(self, _every_lock.discard))

    def run(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call `function` under the lock, or without it if the lock does not come within `MAX_WAIT`.

        Our own work under it takes microseconds. A holder that takes a second is stuck in a handler or a finalizer,
        so going on is no different from re-entering.
        """
        lock = self._lock
        try:
            if not lock.acquire(False):  # which is much quicker without a timeout
                lock.acquire(True, MAX_WAIT)
            return function(*arguments)
        finally:
            try:  # noqa: SIM105 - `suppress` is Python code, which an interrupt could cut short
                lock.release()
            except RuntimeError:  # it was never acquired
                pass

    def try_run(self, function: Callable[[], object], timeout: float) -> bool:
        """Call `function` under the lock. False if the lock does not come in time, or this thread has it already."""
        lock = self._lock
        if lock._is_owned():
            return False
        try:
            if not lock.acquire(False) and not lock.acquire(True, timeout):
                return False
            function()
            return True
        finally:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:
                pass


def holds_any_lock() -> bool:
    """Whether the calling thread is inside one of these locks."""
    locks = [reference() for reference in _every_lock.copy()]
    return any(lock is not None and lock.is_held() for lock in locks)
