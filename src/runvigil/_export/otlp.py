"""Our own OTLP exporter. Unlike the SDK's, it says what the backend answered."""

import weakref
from collections.abc import Sequence
from typing import Protocol

from runvigil._export.otlp_settings import GRPC, OtlpSettings
from runvigil._export.verdict import Verdict, VerdictKind
from runvigil._export.wire import encode_request
from runvigil._imports import background_imports, import_requests_now

_GRPC_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


class Transport(Protocol):
    def send(self, request: bytes) -> Verdict: ...

    def go_idle(self) -> None: ...

    def close(self) -> None: ...


class OtlpExporter:
    """Sends queued spans as they are stored, in one try. `BatchExporter` decides when to try again."""

    def __init__(self, settings: OtlpSettings) -> None:
        self.settings = settings
        self._transport: Transport | None = None
        # The first finalizer registers the exit hook of all, which must close the transport after our last export.
        weakref.finalize(self, lambda: None)
        if settings.protocol == GRPC:  # gRPC can no longer be imported once the process has begun to exit
            self.load_transport()
        else:
            import_requests_now()

    def load_transport(self) -> Transport:
        """Import protobuf and the client for the protocol, unless that has been done."""
        if self._transport is None:
            self._transport = transport_for(self.settings, _GRPC_METHOD)
        return self._transport

    def send(self, spans: Sequence[bytes]) -> Verdict:
        """Send encoded `QueuedSpan`s. With none, the request tries the address, TLS and key, and stores nothing."""
        try:
            transport = self.load_transport()
        except (ImportError, OSError) as error:
            return Verdict(VerdictKind.UNAVAILABLE, f"the exporter cannot be loaded: {error!r}")
        try:
            request = encode_request(spans)
        except Exception as error:
            return Verdict(VerdictKind.REJECTED, f"a stored span cannot be encoded: {error!r}")
        return transport.send(request)

    def go_idle(self) -> None:
        """Nothing more is to be sent for now. Give up any connection that is not safe to keep."""
        if self._transport is not None:
            self._transport.go_idle()

    def close(self) -> None:
        """Close the connection. A later request makes a new one."""
        if self._transport is not None:
            self._transport.close()


def transport_for(settings: OtlpSettings, grpc_method: str) -> Transport:
    """Only the protocol in use is imported."""

    def load() -> Transport:
        if settings.protocol == GRPC:
            from runvigil._export.grpc_transport import GrpcTransport

            return GrpcTransport(settings, grpc_method)
        from runvigil._export.http_transport import HttpTransport

        return HttpTransport(settings)

    return background_imports.run(load)
