"""What an HTTP answer to an export request means, by the OTLP specification."""

import json
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import msgspec
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from runvigil._export.otlp_settings import public_url
from runvigil._export.verdict import ACCEPTED, Verdict, VerdictKind, verdict_of_success

_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_KINDS = {
    400: VerdictKind.REJECTED,
    413: VerdictKind.REJECTED,
    422: VerdictKind.REJECTED,
    500: VerdictKind.FAILED,
    404: VerdictKind.NOT_OTLP,
    405: VerdictKind.NOT_OTLP,
    415: VerdictKind.NOT_OTLP,
    501: VerdictKind.NOT_OTLP,
}
_LANGFUSE_JOB = "otel-ingestion-job"  # Langfuse answers with the job that it has queued for the spans
_MAX_QUOTE = 200


class HttpAnswer(msgspec.Struct, frozen=True):
    """The parts of a response that decide the verdict. A header that is missing is ""."""

    status: int
    body: bytes
    content_type: str
    location: str  # as an absolute URL
    retry_after: str


def verdict_of(answer: HttpAnswer, now: float) -> Verdict:
    """Judge an answer that is not a redirect to follow. `now` is the Unix time, for a `Retry-After` that is a date."""
    if 200 <= answer.status < 300:
        verdict = _verdict_of_body(answer)
    elif 300 <= answer.status < 400:
        reason = (
            f"HTTP {answer.status}, a redirect to {public_url(answer.location) or 'nowhere'}, which is not followed"
        )
        verdict = Verdict(VerdictKind.NOT_OTLP, reason)
    else:
        verdict = _verdict_of_error(answer, now)
    return replace(verdict, status=answer.status)


def may_follow(answer: HttpAnswer, url: str) -> bool:
    """Whether to repeat the request for `url` at the answer's location, which then gets the spans and the keys.

    Only 307 and 308 ask for the same request again. The location must have the same origin, or its https form.
    """
    if answer.status not in (307, 308) or not answer.location:
        return False
    if "\\" in answer.location:  # `requests` ends the host at a backslash, and `urlsplit` does not
        return False
    old = urlsplit(url)
    new = urlsplit(answer.location)
    if new.hostname != old.hostname:
        return False
    default_ports = {"http": 80, "https": 443}
    old_port = old.port or default_ports.get(old.scheme)
    new_port = new.port or default_ports.get(new.scheme)
    if (old.scheme, new.scheme) == ("http", "https"):
        return new_port == old_port or (old_port, new_port) == (80, 443)
    return new.scheme == old.scheme and new_port == old_port


def _verdict_of_body(answer: HttpAnswer) -> Verdict:
    """Real backends answer with nothing, with protobuf or with JSON, and not all of them label it rightly."""
    if not answer.body:
        return ACCEPTED
    verdict = _verdict_of_json(_json_object(answer.body)) or _verdict_of_protobuf(answer)
    return verdict or Verdict(VerdictKind.NOT_OTLP, f"HTTP {answer.status} with no OTLP response: {_quote(answer)}")


def _verdict_of_protobuf(answer: HttpAnswer) -> Verdict | None:
    try:
        response = ExportTraceServiceResponse.FromString(answer.body)
    except DecodeError:
        return None
    # A short text can parse as fields that we do not know.
    if not response.HasField("partial_success") and "protobuf" not in answer.content_type:
        return None
    return verdict_of_success(response.partial_success.rejected_spans, response.partial_success.error_message)


def _verdict_of_json(document: dict[str, Any] | None) -> Verdict | None:
    if document is None or document.get("error") or document.get("errors"):
        return None
    if "partialSuccess" not in document and "partial_success" not in document:
        if not document or document.get("name") == _LANGFUSE_JOB:
            return ACCEPTED
        return None
    partial = document.get("partialSuccess") or document.get("partial_success") or {}
    try:
        rejected = int(partial.get("rejectedSpans") or partial.get("rejected_spans") or 0)
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None
    message = partial.get("errorMessage") or partial.get("error_message") or ""
    return verdict_of_success(rejected, str(message))


def _json_object(body: bytes) -> dict[str, Any] | None:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _verdict_of_error(answer: HttpAnswer, now: float) -> Verdict:
    reason = f"HTTP {answer.status}"
    if answer.body:
        reason += f": {_quote(answer)}"
    if answer.status in _TRANSIENT_STATUSES:
        return Verdict(VerdictKind.UNAVAILABLE, reason, transient=True, retry_after=_seconds(answer.retry_after, now))
    return Verdict(_KINDS.get(answer.status, VerdictKind.UNAVAILABLE), reason)


def _quote(answer: HttpAnswer) -> str:
    """The backend's own words. OTLP puts them in a protobuf `Status`."""
    text = answer.body[: _MAX_QUOTE * 4].decode(errors="replace")
    if "html" in answer.content_type or text.lstrip().startswith("<"):
        return "a web page"
    if "protobuf" in answer.content_type:
        try:
            text = Status.FromString(answer.body).message
        except DecodeError:
            text = "a body that is not protobuf"
    return " ".join(text.split())[:_MAX_QUOTE]


def _seconds(retry_after: str, now: float) -> float | None:
    """`Retry-After` is a number of seconds, or a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            moment = parsedate_to_datetime(retry_after)
        except (ValueError, OverflowError):
            return None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    return seconds if seconds > 0 else None
