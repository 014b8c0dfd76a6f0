"""Reading usage from the bytes of one reply."""

from collections.abc import Iterable
from typing import Any, Protocol

from runvigil._guard import reraise_interrupt, warn_once
from runvigil._meter.decompression import UnreadableReplyError, decompressors
from runvigil._meter.formats import ApiFormat
from runvigil._meter.framing import framing_for
from runvigil._pricing.responses import ResponseAccumulator
from runvigil._pricing.stored import CACHE_STATUS_HEADERS

_BEDROCK_COUNTS = [
    f"x-amzn-bedrock-{kind}-token-count" for kind in ("input", "output", "cache-read-input", "cache-write-input")
]
READ_HEADERS = ("content-type", "content-encoding", *_BEDROCK_COUNTS, *CACHE_STATUS_HEADERS)  # the meter reads no other


class Headers(Protocol):
    def get(self, name: str, /) -> str | None: ...


class ReplyReader:
    """Adds what a reply says to `response`. After a part that it cannot read, it warns once and reads no more."""

    def __init__(self, api: ApiFormat, response: ResponseAccumulator, headers: Headers, is_decoded: bool) -> None:
        """`is_decoded` says that the client undoes the `Content-Encoding` before we see the bytes."""
        self._api = api
        self._response = response
        self._framing = framing_for(headers.get("content-type") or "", api.markers)
        self._has_failed = False
        self._decompressors = []
        if headers.get("x-amzn-bedrock-input-token-count") is not None:
            self._read_bedrock_headers(headers)
        try:
            if not is_decoded:
                self._decompressors = decompressors(headers.get("content-encoding") or "")
        except UnreadableReplyError as error:
            self._give_up(error)

    def read(self, data: bytes, is_last: bool) -> None:
        if self._has_failed:
            return
        try:
            self._decompress_and_read(data, 0)
            if is_last:
                self._read_documents(self._framing.finish())
        except Exception as error:  # the bytes come from outside, and each library has errors of its own
            reraise_interrupt()
            self._give_up(error)

    def _decompress_and_read(self, data: bytes, layer: int) -> None:
        if layer == len(self._decompressors):
            self._read_documents(self._framing.feed(data))
            return
        for piece in self._decompressors[layer](data):
            self._decompress_and_read(piece, layer + 1)

    def _read_documents(self, documents: Iterable[Any]) -> None:
        for document in documents:
            if isinstance(document, dict):
                self._response.streamed |= self._framing.is_stream
                self._response.read(self._api.adapt(document))

    def _read_bedrock_headers(self, headers: Headers) -> None:
        """For many of Bedrock's models the counts are only here. Those in the body have more detail, and come later."""
        counts = {name: headers.get(name) for name in _BEDROCK_COUNTS}
        self._response.take_usage({"httpheaders": counts}, final=not self._framing.is_stream)

    def _give_up(self, error: Exception) -> None:
        self._has_failed = True
        cause = f"reading it raised {type(error).__name__}"
        if isinstance(error, UnreadableReplyError):
            cause = str(error)
        warn_once(("meter reply", cause), "runvigil: the meter could not read a model's reply, because %s", cause)
