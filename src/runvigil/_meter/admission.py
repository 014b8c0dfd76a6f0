"""The one place where a request is let through or refused, and the reply that stands in for the provider's."""

import msgspec

from runvigil._guard import guarded
from runvigil._meter import threads
from runvigil._meter.endpoints import ModelRequest
from runvigil._processor.live_span import PlannedCall
from runvigil._processor.tracker import tracker
from runvigil._recording import enforcement

# Clients and frameworks retry an exception, and most other statuses. Some take a 402 or a 429 for the provider's state,
# and then hold back other runs' calls too.
STATUS = 400
REASON = "Bad Request"
HEADERS = {"content-type": "application/json", "x-should-retry": "false", "x-amzn-errortype": "BudgetExceeded"}


@guarded
def refusal_for(request: ModelRequest) -> bytes | None:
    """The body of the reply that refuses `request`. None if it may go out, and then an `Exchange` follows it.

    Raises:
        RunStopped: The run has been refused many times, and still asks.
    """
    if not tracker.may_refuse_calls:
        return None
    overspent = enforcement.overspent_run()
    if overspent is None:
        run = None
        planned = PlannedCall(request.model or "", request.provider, request.max_tokens, request.text_bytes)
        request.reservation, violation = enforcement.reserve(planned)
    else:
        run, violation = overspent
    if violation is None:
        return None
    enforcement.note_refusal(run, violation, threads.is_plain_thread())
    return _error_body(f"runvigil refused this request. {violation}")


def _error_body(message: str) -> bytes:
    """In a shape that each provider's client reads."""
    error = {"type": "budget_exceeded", "code": "budget_exceeded", "message": message}
    return msgspec.json.encode({"type": "error", "message": message, "error": error})
