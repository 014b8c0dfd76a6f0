"""What became of one export request."""

from enum import Enum, auto

import msgspec


class VerdictKind(Enum):
    """The answers that call for different handling."""

    ACCEPTED = auto()
    PARTLY_REJECTED = auto()  # OTLP's partial success: some spans were dropped, and it does not say which
    REJECTED = auto()  # the backend blames the request, as with 400 or 413
    FAILED = auto()  # a bad span or an outage could be the cause, as with 500 or another exporter's FAILURE
    UNAVAILABLE = auto()  # no span is to blame, as with no connection, 401, 429 or 503
    NOT_OTLP = auto()  # something answered that is not an OTLP receiver


class Verdict(msgspec.Struct, frozen=True):
    """The outcome of one request.

    Attributes:
        kind: What happened.
        reason: The cause, for a log line. It may quote the backend, so it is masked before it is shown.
        status: The HTTP status, if an HTTP server answered.
        transient: Whether OTLP says that the same request may succeed soon.
        retry_after: The seconds that the backend asked us to wait.
        rejected_spans: How many spans a partial success dropped.
    """

    kind: VerdictKind
    reason: str = ""
    status: int | None = None
    transient: bool = False
    retry_after: float | None = None
    rejected_spans: int = 0

    @property
    def received(self) -> bool:
        """Whether an OTLP receiver took the request, which must then not be sent again."""
        return self.kind in (VerdictKind.ACCEPTED, VerdictKind.PARTLY_REJECTED)

    @property
    def may_be_a_bad_span(self) -> bool:
        """Whether a request with other spans might have been accepted."""
        return self.kind in (VerdictKind.REJECTED, VerdictKind.FAILED)


ACCEPTED = Verdict(VerdictKind.ACCEPTED)


def verdict_of_success(rejected_spans: int, message: str) -> Verdict:
    """From the `partial_success` of a response. A message with no rejected span is only a warning."""
    if rejected_spans <= 0:
        return ACCEPTED
    return Verdict(VerdictKind.PARTLY_REJECTED, message or "the backend gave no reason", rejected_spans=rejected_spans)
