"""Files that stay open in the host's process, and files that are replaced whole. Only their owner can read them."""

import os
from pathlib import Path

_APPEND = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)
_OWNER_ONLY = 0o600


class OpenFile:
    """A file that we append to or hold a lock on.

    A host that turns itself into a daemon closes all descriptors, and its next files get our numbers. So the descriptor
    is checked before each use, and no finalizer closes it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = -1
        self._position = -1
        self.unwritten = bytearray()
        self._open(os.O_CREAT)

    @property
    def is_ours(self) -> bool:
        """Whether the descriptor still refers to the file that we opened."""
        try:
            status = os.fstat(self.descriptor)
        except TimeoutError:  # fstat has no timeout, so this is the host's, from a signal handler
            raise
        except OSError:
            return False
        return status.st_ino == self._inode and status.st_dev == self._device

    def reopen_if_lost(self) -> bool:
        """True if the host had closed the descriptor."""
        if self.is_ours:
            return False
        self._open(0)
        return True

    def flush(self) -> None:
        """Append `unwritten` in one write. A short write tears a record, after which the file must get no more."""
        size = len(self.unwritten)
        if not size:
            return
        # This check takes a third of the time of `is_ours`. Another file would have to stand at the same byte.
        try:
            position = os.lseek(self.descriptor, 0, os.SEEK_CUR)
        except TimeoutError:
            raise
        except OSError:
            position = None
        if position != self._position:
            self.reopen_if_lost()
            self._position = os.lseek(self.descriptor, 0, os.SEEK_END)
        try:
            written = os.write(self.descriptor, self.unwritten)
        finally:  # an interrupt comes after the write has returned, so these bytes must not be written again
            self.unwritten.clear()
        self._position += written
        if written != size:
            raise OSError(f"no space left for {self.path}")

    def read(self) -> bytes:
        """All of the file, even if it has been deleted."""
        self.reopen_if_lost()
        with open(self.descriptor, "rb", closefd=False) as file:
            file.seek(0)
            return file.read()

    def close(self) -> None:
        if self.is_ours:
            os.close(self.descriptor)
        self.descriptor = -1

    def _open(self, flags: int) -> None:
        self._position = -1  # unknown until the first write
        self.descriptor = os.open(self.path, _APPEND | flags, _OWNER_ONLY)
        status = os.fstat(self.descriptor)
        self._inode = status.st_ino
        self._device = status.st_dev


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = path.with_name(f"{path.name}.draft")
    try:
        with open(draft, "wb", opener=open_for_owner) as file:
            file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def restrict_new_database(path: Path) -> None:
    """SQLite creates its file by the umask, and gives the files beside it the same mode. Call this after connecting.

    Creating the file ourselves would not do: closing any descriptor of it drops the locks of our other connections.
    """
    status = path.stat()
    if status.st_size == 0 and status.st_mode & 0o077:
        path.chmod(_OWNER_ONLY)


def open_for_owner(path: str, flags: int) -> int:
    """An `opener` for the built-in `open`."""
    return os.open(path, flags, _OWNER_ONLY)
