"""httpx2 and httpx, which have the same internals.

We wrap `_send_single_request`, which is beneath redirects and authentication, and above every transport.
"""

import functools
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from runvigil._guard import guarded
from runvigil._meter import admission, endpoints
from runvigil._meter.endpoints import ModelRequest
from runvigil._meter.exchange import Exchange, is_inside_exchange
from runvigil._meter.patching import Method, Patch, require_method
from runvigil._meter.reply import READ_HEADERS

_SEND = "_send_single_request"
_HEADER_NAMES = {name.encode(): name for name in READ_HEADERS}


def patches(module: ModuleType) -> list[Patch]:
    require_method(module.Client, _SEND, "request")
    require_method(module.AsyncClient, _SEND, "request")
    return [
        Patch(module.Client, _SEND, functools.partial(_wrap_sync, module)),
        Patch(module.AsyncClient, _SEND, functools.partial(_wrap_async, module)),
    ]


def _wrap_sync(module: ModuleType, original: Method, patch: Patch) -> Method:
    stream_class = type("MeteredStream", (_SyncStream, module.SyncByteStream), {})

    def send(client: object, request: Any, *args: Any, **kwargs: Any) -> Any:
        model_request = _model_request(request) if patch.is_active else None
        if model_request is None:
            return original(client, request, *args, **kwargs)
        if (body := admission.refusal_for(model_request)) is not None:
            return _refusal(module, request, body)
        exchange = Exchange(model_request)
        with exchange:
            response = original(client, request, *args, **kwargs)
            _watch(response, exchange, stream_class)
        return response

    return send


def _wrap_async(module: ModuleType, original: Method, patch: Patch) -> Method:
    stream_class = type("MeteredStream", (_AsyncStream, module.AsyncByteStream), {})

    async def send(client: object, request: Any, *args: Any, **kwargs: Any) -> Any:
        model_request = _model_request(request) if patch.is_active else None
        if model_request is None:
            return await original(client, request, *args, **kwargs)
        if (body := admission.refusal_for(model_request)) is not None:
            return _refusal(module, request, body)
        exchange = Exchange(model_request)
        with exchange:
            response = await original(client, request, *args, **kwargs)
            _watch(response, exchange, stream_class)
        return response

    return send


@guarded
def _model_request(request: Any) -> ModelRequest | None:
    if request.method != "POST":
        return None
    url = request.url
    path = url.path
    if not endpoints.may_be_model_path(path) or is_inside_exchange():
        return None
    body = getattr(request, "_content", None)
    if body is None:  # a form, which has its fields at hand, or a stream
        body = _form_fields(request.stream)
    return endpoints.model_request(path, body, url.host, url.port)


def _form_fields(stream: object) -> dict[str, object]:
    return {field.name: getattr(field, "value", None) for field in getattr(stream, "fields", ())}


def _refusal(module: ModuleType, request: object, body: bytes) -> Any:
    import datetime

    response = module.Response(admission.STATUS, headers=admission.HEADERS, content=body, request=request)
    response.elapsed = datetime.timedelta(0)
    return response


@guarded
def _watch(response: Any, exchange: Exchange, stream_class: type) -> None:
    content = getattr(response, "_content", None)  # a mock's response, or a cache's, comes already read
    exchange.start_reply(response.status_code, _headers_to_read(response), is_decoded=content is not None)
    if content is not None:
        exchange.feed(content)
        exchange.end()
    elif exchange.is_open:
        response.stream = stream_class(response.stream, exchange)


def _headers_to_read(response: Any) -> dict[str, str]:
    """Each lookup in the client's own headers goes through them all, and raises an exception if it finds none."""
    found: dict[str, str] = {}
    for raw_name, raw_value in response.headers.raw:
        if name := _HEADER_NAMES.get(raw_name.lower()):
            value = raw_value.decode("latin-1")
            found[name] = f"{found[name]}, {value}" if name in found else value
    return found


class _Stream:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._wrapped = stream
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)


class _SyncStream(_Stream):
    def __iter__(self) -> Iterator[bytes]:
        feed = self._exchange.feed
        try:
            for chunk in self._wrapped:
                feed(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(error)
            raise
        self._exchange.end()

    def close(self) -> None:
        try:
            self._wrapped.close()
        finally:
            self._exchange.end()


class _AsyncStream(_Stream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        feed = self._exchange.feed
        chunks = aiter(self._wrapped)
        try:
            async for chunk in chunks:
                feed(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(error)
            if hasattr(chunks, "aclose"):  # whoever closes this generator means to close that one
                await chunks.aclose()
            raise
        self._exchange.end()

    async def aclose(self) -> None:
        try:
            await self._wrapped.aclose()
        finally:
            self._exchange.end()
