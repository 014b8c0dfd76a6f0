"""Telling a request that was refused, which is free, from one that failed after the provider may have billed it.

Exceptions are known by name, because we import no client library.
"""

import re

from runvigil._patterns import lazy_pattern
from runvigil._pricing.fields import fields_of, first_present

_TIMEOUT_STATUSES = (408, 499, 504, 524)  # the model may have gone on working
_MAX_CAUSES = 4
_MAX_SEARCHED_CHARS = 300

_STATUS_IN_TEXT = lazy_pattern(r"(?:^|(?:HTTP|status|code|error)[\w ]{0,6}[:= '\"]+)([45]\d\d)\b", re.IGNORECASE)
_REFUSAL_NAME = lazy_pattern(
    r"RateLimit|TooManyRequests|Throttl|Overloaded|Authentication|Unauthori[sz]ed|PermissionDenied|Credentials"
    r"|BadRequest|NotFoundError|InternalServer|ServiceUnavailable|ResourceExhausted"
    r"|ConnectError|ConnectionError|ConnectionRefused|ConnectorError"
)
# The reply was cut off, or came and could not be used.
_FAILURE_AFTER_SENDING = lazy_pattern(
    r"FinishReasonError|[Vv]alidation ?[Ee]rror|JSONDecodeError|OutputParser|ParseError|[Cc]ould not parse"
    r"|ReadError|ProtocolError|IncompleteRead|ChunkedEncoding|ConnectionReset|ConnectionAborted|[Dd]isconnected"
    r"|ReadTimeout|timed out|[Dd]eadline ?[Ee]xceeded"
)


def is_refusal(error: BaseException) -> bool:
    """Whether the exception shows that the request was turned down, or never arrived. An unknown one does not."""
    chain = _with_causes(error)
    for each in chain:
        status = _status_of(each)
        if status is not None:
            return status not in _TIMEOUT_STATUSES
    type_names = " ".join(type(each).__name__ for each in chain)
    if _FAILURE_AFTER_SENDING.search(type_names):
        return False
    return _REFUSAL_NAME.search(type_names) is not None


def message_shows_billing(message: str) -> bool:
    """Whether a failure of which we have only the message came after the request had been accepted."""
    status = _status_in(message)
    if status is not None:
        return status in _TIMEOUT_STATUSES
    return _FAILURE_AFTER_SENDING.search(message, 0, _MAX_SEARCHED_CHARS) is not None


def _with_causes(error: BaseException) -> list[BaseException]:
    """Clients wrap the transport's exception, by `raise ... from` or as an argument."""
    chain = [error]
    while len(chain) <= _MAX_CAUSES:
        last = chain[-1]
        wrapped = [each for each in (last.__cause__, *last.args) if isinstance(each, BaseException)]
        if not wrapped:
            break
        chain.append(wrapped[0])
    return chain


def _status_of(error: BaseException) -> int | None:
    """The HTTP status of an error reply, wherever its client keeps that."""
    fields = fields_of(error)
    response = fields.get("response")
    if isinstance(response, dict):  # boto3
        status = fields_of(response.get("ResponseMetadata")).get("httpstatus_code")
    else:
        # requests and httpx have it only on the response, which `fields_of` would take for a stream.
        status = first_present(fields, "status_code", "code", "status") or getattr(response, "status_code", None)
    if isinstance(status, int) and 400 <= status < 600:
        return int(status)
    if error.args and isinstance(error.args[0], str):
        return _status_in(error.args[0])
    return None


def _status_in(message: str) -> int | None:
    found = _STATUS_IN_TEXT.search(message, 0, _MAX_SEARCHED_CHARS)
    if found is None:
        return None
    return int(found[1])
