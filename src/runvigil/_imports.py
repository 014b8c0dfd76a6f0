"""Imports that are left to a background thread, so that a program starts sooner.

Two threads that import one package at once can get half-made modules, and a child that is forked in the middle of an
import would wait on it for ever. So our threads import one at a time, and a fork waits for them.
"""

import _thread
import importlib
from collections.abc import Callable
from typing import TypeVar

from runvigil import _fork

T = TypeVar("T")

_MAX_WAIT = 2.0  # seconds


class BackgroundImports(_fork.ForkAware):
    def __init__(self) -> None:
        self._lock = _thread.RLock()  # the native one, so that one greenlet never waits for another
        _fork.register(self)

    def run(self, load: Callable[[], T]) -> T:
        """Call `load`, which imports something, once no other thread of ours is importing."""
        lock = self._lock
        is_locked = lock.acquire(timeout=_MAX_WAIT)
        try:
            return load()
        finally:
            if is_locked:
                lock.release()

    def wait(self) -> None:
        self.run(lambda: None)

    def before_fork(self) -> None:
        self.wait()

    def after_fork_in_child(self) -> None:
        self._lock = _thread.RLock()


def import_requests_now() -> None:
    """Call this on the application's thread, before a thread of ours needs `requests`.

    Its modules import each other. If we imported it while the application did, the application's import could fail.
    """
    importlib.import_module("requests")


def is_any_import_running() -> bool:
    return bool(getattr(importlib._bootstrap, "_module_locks", None))


background_imports = BackgroundImports()
