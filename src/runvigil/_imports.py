"""Imports that are left to a background thread, so that a program starts sooner.

Two threads that import one package at once can get half-made modules, and a child that is forked in the middle of an
import would wait on it for ever. So our threads import one at a time, and a fork waits for them.
"""

import _thread
import importlib
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from runvigil import _fork

T = TypeVar("T")

_MAX_WAIT = 2.0  # seconds
_MAX_FORK_WAIT = 30.0  # seconds. On a small share of a core, the price table alone takes several


class BackgroundImports(_fork.ForkAware):
    def __init__(self) -> None:
        self._lock = _thread.RLock()  # the native one, so that one greenlet never waits for another
        self._out_of_turn: list[object] = []  # the loads that gave up waiting for the lock, and are under way
        _fork.register(self)

    def run(self, load: Callable[[], T]) -> T:
        """Call `load`, which imports something, once no other thread of ours is importing."""
        lock = self._lock
        out_of_turn = self._out_of_turn
        is_locked = lock.acquire(timeout=_MAX_WAIT)
        try:
            if not is_locked:
                out_of_turn.append(load)
            return load()
        finally:
            if is_locked:
                lock.release()
            else:
                out_of_turn.remove(load)

    def wait(self) -> None:
        self.run(lambda: None)

    def before_fork(self) -> None:
        """The lock is kept until the fork is over, or another import could begin just before it."""
        deadline = time.monotonic() + _MAX_FORK_WAIT
        self._lock.acquire(timeout=_MAX_FORK_WAIT)
        while self._out_of_turn and time.monotonic() < deadline:
            time.sleep(0.01)

    def after_fork_in_parent(self) -> None:
        with suppress(RuntimeError):  # the wait for it ran out
            self._lock.release()

    def after_fork_in_child(self) -> None:
        self._lock = _thread.RLock()
        self._out_of_turn = []


def import_requests_now() -> None:
    """Call this on the application's thread, before a thread of ours needs `requests`.

    Its modules import each other. If we imported it while the application did, the application's import could fail.
    """
    importlib.import_module("requests")


def is_any_import_running() -> bool:
    return bool(getattr(importlib._bootstrap, "_module_locks", None))


background_imports = BackgroundImports()
