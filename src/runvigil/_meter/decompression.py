"""Decompressing a reply a piece at a time, so that no reply needs much memory, however well it compresses."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

_PIECE_BYTES = 2**20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_ZLIB_METHOD = 8  # the low four bits of a zlib header's first byte

Decompress = Callable[[bytes], Iterator[bytes]]


class UnreadableReplyError(ValueError):
    """The meter cannot read this reply. The message says why, and holds none of the reply."""


def decompressors(content_encoding: str) -> list[Decompress]:
    """One for each encoding in the header, in the order in which they must be undone.

    Raises:
        UnreadableReplyError: An encoding is unknown, or the application has not imported a library for it.
    """
    if not content_encoding:
        return []
    names = [name.strip().lower() for name in reversed(content_encoding.split(","))]
    return [_decompressor(name) for name in names if name not in ("", "identity")]


def _decompressor(encoding: str) -> Decompress:
    """A client that accepts an encoding has imported the library for it, so we import none."""
    if encoding in ("gzip", "x-gzip", "deflate"):
        return _Zlib(encoding == "deflate").decompress
    if encoding == "br" and (brotli := _imported("brotli", "brotlicffi")):
        return _Brotli(brotli).decompress
    if encoding == "zstd" and (zstd := _imported("compression.zstd", "backports.zstd")):
        return _Zstd(zstd).decompress
    if encoding == "zstd" and (zstandard := _imported("zstandard")):
        return _Zstandard(zstandard).decompress
    raise UnreadableReplyError("its Content-Encoding is not one that the meter can read")


def _imported(*names: str) -> Any:
    for name in names:
        if sys.modules.get(name) is not None:
            return sys.modules[name]
    return None


class _Zlib:
    def __init__(self, may_lack_header: bool) -> None:
        self._may_lack_header = may_lack_header
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    def decompress(self, data: bytes) -> Iterator[bytes]:
        if self._may_lack_header and data:
            self._may_lack_header = False
            if data[0] & 0x0F != _ZLIB_METHOD:
                self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
        while data:
            if self._stream.eof:  # gzip may have several members
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield self._stream.decompress(data, _PIECE_BYTES)
            data = self._stream.unused_data or self._stream.unconsumed_tail
        yield self._stream.decompress(b"")  # the little that the limit may have held back


class _Brotli:
    def __init__(self, module: Any) -> None:
        self._stream = module.Decompressor()

    def decompress(self, data: bytes) -> Iterator[bytes]:
        if not hasattr(self._stream, "can_accept_more_data"):  # before 1.2 there is no way to limit the output
            yield self._stream.process(data)
            return
        piece = self._stream.process(data, output_buffer_limit=_PIECE_BYTES)
        yield piece
        while piece and not self._stream.is_finished():
            piece = self._stream.process(b"", output_buffer_limit=_PIECE_BYTES)
            yield piece


class _Zstd:
    def __init__(self, module: Any) -> None:
        self._new_frame = module.ZstdDecompressor
        self._frame = self._new_frame()

    def decompress(self, data: bytes) -> Iterator[bytes]:
        while data or not self._frame.needs_input:
            yield self._frame.decompress(data, _PIECE_BYTES)
            data = b""
            if self._frame.eof:
                data = self._frame.unused_data
                self._frame = self._new_frame()


class _Zstandard:
    """It cannot limit its output, so it is given little input at a time."""

    _INPUT_BYTES = 256

    def __init__(self, module: Any) -> None:
        self._stream = module.ZstdDecompressor().decompressobj(read_across_frames=True)

    def decompress(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data), self._INPUT_BYTES):
            yield self._stream.decompress(data[start : start + self._INPUT_BYTES])
