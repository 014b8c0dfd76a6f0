"""By default SIGTERM ends a Python process with no cleanup. Where we export, open runs are ended and sent first."""

import _imp
import _thread
import faulthandler
import os
import signal
import sys
import threading
import time
from types import FrameType

from runvigil import _fork, _green
from runvigil._locks import holds_any_lock
from runvigil._processor.tracker import tracker
from runvigil._runtime import EXIT_WAIT, running

_MAX_WAIT = EXIT_WAIT + 0.3  # seconds
_MAIN_THREADS_TURN = 0.1  # seconds that the watcher leaves the main thread to handle the signal itself
_WHY = "The process was ended by SIGTERM while the run was open"


class SigtermHandler(_fork.ForkAware):
    def __init__(self) -> None:
        self._deadline: float | None = None
        self._pipe: tuple[int, int] | None = None  # the watcher's, in a child of `multiprocessing`
        self._blocked_for_fork: set[int] = set()  # the threads that are forking
        _fork.register(self)

    @property
    def is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self

    def install(self) -> None:
        """Only over the default, so that the application's own handler stands. PID 1 has no default to restore."""
        if os.getpid() != 1 and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and _set_handler(self):
            self._watch_in_multiprocessing_child()

    def uninstall(self) -> None:
        if self.is_installed:
            _set_handler(signal.SIG_DFL)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        """The interrupted code may hold any lock. So another thread does the work, and the wait for it is bounded."""
        if not self.is_installed:
            return  # a later handler is calling the one that it replaced, and has taken the decision to exit on itself
        deadline = self._deadline = self._deadline or time.monotonic() + _MAX_WAIT
        is_bad_moment = holds_any_lock() or _holds_import_lock(frame) or _is_any_runtime_ending()
        if is_bad_moment and time.monotonic() < deadline:
            _green.start_real_thread(lambda: _signal_again(deadline))
            return
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if _green.patched_by():  # a greenlet that never yields would defeat every timeout
            _green.start_real_thread(lambda: _die_at(deadline))
        if running and _green.is_in_event_loop():  # which must keep turning, or nothing can be sent
            _thread.start_new_thread(_end_and_die, (deadline,))
        else:
            _end_and_die(deadline)

    def before_fork(self) -> None:
        """Python forgets a signal that a child gets in its first moments, so it is held back until they are over."""
        if self.is_installed and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
            self._blocked_for_fork.add(threading.get_ident())

    def after_fork_in_parent(self) -> None:
        if threading.get_ident() in self._blocked_for_fork:
            self._blocked_for_fork.discard(threading.get_ident())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def after_fork_in_child(self) -> None:
        self._stop_notifying_parent()
        was_blocked = threading.get_ident() in self._blocked_for_fork
        self._blocked_for_fork.clear()
        if was_blocked:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # if one is pending, there is nothing to send yet
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            signal.signal(signal.SIGTERM, self)
        util = sys.modules.get("multiprocessing.util")
        if util is not None:
            util.register_after_fork(self, SigtermHandler._watch_in_multiprocessing_child)

    def _watch_in_multiprocessing_child(self) -> None:
        """A pool ends its workers just as they block on its queue, where a Python handler may never run.

        So a thread must learn of the signal too. `signal.set_wakeup_fd` would do, but event loops need that for
        themselves. `faulthandler` can also write to a pipe from the C handler; what it writes does not matter.
        """
        if sys.platform == "win32":  # where a pool ends its workers with no signal
            return
        if not _is_multiprocessing_child() or self._pipe is not None or not self.is_installed or _green.patched_by():
            return
        read_end, write_end = self._pipe = os.pipe()
        os.set_blocking(write_end, False)
        faulthandler.register(signal.SIGTERM, write_end, all_threads=False, chain=True)
        signal.siginterrupt(signal.SIGTERM, True)  # as Python's own handlers do
        threading.Thread(target=self._watch, args=(read_end,), name="runvigil-sigterm", daemon=True).start()

    def _watch(self, read_end: int) -> None:
        was_signalled = os.read(read_end, 1)
        if not was_signalled:  # the application has closed the pipe, and may reuse its number
            self._pipe = None
            if self.is_installed:
                faulthandler.unregister(signal.SIGTERM)
            return
        time.sleep(_MAIN_THREADS_TURN)
        if self.is_installed:
            import ctypes

            ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)  # `signal.signal` works on the main thread only
            _end_and_die(self._deadline or time.monotonic() + _MAX_WAIT - _MAIN_THREADS_TURN)

    def _stop_notifying_parent(self) -> None:
        if self._pipe is None:
            return
        faulthandler.unregister(signal.SIGTERM)
        handler = signal.getsignal(signal.SIGTERM)
        if handler is not None:  # unregistering put back the handler of that time, which may not be the present one
            signal.signal(signal.SIGTERM, handler)
        for descriptor in self._pipe:
            os.close(descriptor)
        self._pipe = None


def _end_and_die(deadline: float) -> None:
    """It uses `_thread`, as the interrupted code may hold a lock of `threading`."""
    try:
        if running:
            done = _thread.allocate_lock()
            done.acquire()
            _thread.start_new_thread(_end_runtimes, (done,))
            done.acquire(timeout=_seconds_until(deadline))
    finally:
        signal.raise_signal(signal.SIGTERM)


def _end_runtimes(done: _thread.LockType) -> None:
    for runtime in list(running):
        runtime.end_process(_WHY)
    done.release()


def _die_at(deadline: float) -> None:
    _green.real_sleep(_seconds_until(deadline))
    signal.raise_signal(signal.SIGTERM)


def _signal_again(deadline: float) -> None:
    """A thread that is busy recording lets others run mostly while it holds a lock of ours.

    So hold the core's lock while signalling. That thread then waits for it, and gets the signal with no lock held.
    """
    while _is_any_runtime_ending() and time.monotonic() < deadline:
        _green.real_sleep(0.001)

    def send_signal() -> None:
        _green.real_sleep(0.005)  # a signal that comes just before a thread starts to wait does not wake it
        os.kill(os.getpid(), signal.SIGTERM)
        _green.real_sleep(0.02)

    tracker.lock.run(send_signal)


def _holds_import_lock(frame: FrameType | None) -> bool:
    """Whether the interrupted code may hold it. An exporter that imports something would then wait for ever."""
    while frame is not None and _imp.lock_held():
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return True
        frame = frame.f_back
    return False


def _is_any_runtime_ending() -> bool:
    return any(runtime.is_ending for runtime in list(running))


def _set_handler(new_handler: SigtermHandler | signal.Handlers) -> bool:
    """False on any thread but the main one. Under eventlet, `threading` cannot tell which that is."""
    try:
        signal.signal(signal.SIGTERM, new_handler)
    except ValueError:
        return False
    return True


def _is_multiprocessing_child() -> bool:
    process = sys.modules.get("multiprocessing.process")
    if process is None:
        return False
    # A spawned child imports the main module before it knows its parent.
    return process.parent_process() is not None or hasattr(process.current_process(), "_inheriting")


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


handler = SigtermHandler()
