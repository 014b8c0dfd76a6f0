"""Whether a third-party span's usage can be taken for all that was billed."""

import functools
import re
from enum import Enum, auto

from runvigil import attributes as names
from runvigil._dialects.outcomes import last_exception
from runvigil._model.parsed import ParsedModelCall
from runvigil._model.reasons import IncompleteReason
from runvigil._model.refusals import message_shows_billing
from runvigil._model.span import SpanView
from runvigil._patterns import lazy_pattern


class _Models(Enum):
    """The models for which an instrumentation's counts are known to be right."""

    ALL = auto()
    # Claude counts the cache apart from the input, and Gemini its thinking apart from the output. A framework that
    # passes either on unchanged gives a bill that is too low.
    NOT_CLAUDE_OR_GEMINI = auto()
    NOT_GEMINI = auto()


# The instrumentations, by scope name, whose spans have been compared with a model server's own bill.
VERIFIED: dict[str, _Models] = {
    names.SCOPE: _Models.ALL,
    "agent_framework": _Models.NOT_CLAUDE_OR_GEMINI,
    "com.anthropic.sdk.python": _Models.ALL,
    "gcp.vertex.agent": _Models.NOT_CLAUDE_OR_GEMINI,
    "langfuse-sdk": _Models.ALL,
    "litellm": _Models.ALL,
    "logfire.anthropic": _Models.ALL,
    "logfire.openai": _Models.ALL,
    "logfire.openai_agents": _Models.ALL,
    "openinference.instrumentation.agno": _Models.NOT_CLAUDE_OR_GEMINI,
    "openinference.instrumentation.anthropic": _Models.ALL,
    "openinference.instrumentation.google_adk": _Models.NOT_CLAUDE_OR_GEMINI,
    "openinference.instrumentation.haystack": _Models.NOT_CLAUDE_OR_GEMINI,
    "openinference.instrumentation.langchain": _Models.ALL,
    "openinference.instrumentation.litellm": _Models.ALL,
    "openinference.instrumentation.llama_index": _Models.NOT_CLAUDE_OR_GEMINI,
    "openinference.instrumentation.openai": _Models.ALL,
    "openinference.instrumentation.openai_agents": _Models.ALL,
    "openinference.instrumentation.smolagents": _Models.ALL,
    "openlit.instrumentation.anthropic": _Models.ALL,
    "openlit.instrumentation.openai": _Models.ALL,
    "opentelemetry.instrumentation.anthropic": _Models.ALL,
    "opentelemetry.instrumentation.genai.anthropic": _Models.ALL,
    "opentelemetry.instrumentation.genai.langchain": _Models.ALL,
    "opentelemetry.instrumentation.genai.openai": _Models.ALL,
    "opentelemetry.instrumentation.langchain": _Models.ALL,
    "opentelemetry.instrumentation.openai.v1": _Models.ALL,
    "opentelemetry.instrumentation.openai_agents": _Models.ALL,
    "opentelemetry.instrumentation.openai_v2": _Models.ALL,
    "pydantic-ai": _Models.ALL,
    "strands.telemetry.tracer": _Models.NOT_CLAUDE_OR_GEMINI,
    # In other languages. Where a scope is shared with older versions or other libraries, its quirks tell them apart.
    "@arizeai/openinference-instrumentation-anthropic": _Models.ALL,
    "@arizeai/openinference-instrumentation-langchain": _Models.NOT_CLAUDE_OR_GEMINI,
    "@arizeai/openinference-instrumentation-openai": _Models.NOT_CLAUDE_OR_GEMINI,
    "@arizeai/openinference-instrumentation-openai-agents": _Models.NOT_CLAUDE_OR_GEMINI,
    "@mastra/otel-exporter": _Models.NOT_GEMINI,
    "@traceloop/instrumentation-anthropic": _Models.ALL,
    "@traceloop/instrumentation-langchain": _Models.NOT_CLAUDE_OR_GEMINI,
    "ai": _Models.NOT_GEMINI,
    "com.anthropic.sdk.typescript": _Models.ALL,
    "gen_ai": _Models.NOT_GEMINI,
    "genkit-tracer": _Models.NOT_CLAUDE_OR_GEMINI,
    "org.springframework.boot": _Models.NOT_GEMINI,
}

# A scope of one plain word, such as `app` or `__main__`, is the application's own. What its code writes on a span is
# taken at its word, as what it gives to `call.record()` is. These words are libraries' all the same.
_PLAIN_WORD = lazy_pattern(r"\w+")
_LIBRARY_WORD = lazy_pattern(
    r"""
    instrument|telemetry|otel|trac(e|ing)|sdk|gen_?ai|^ai$|openai|anthropic|openinference|openlit|logfire|mlflow|weave
    |lang(chain|graph|smith|fuse)|llama|llm|agents|agentops|agno|autogen|crewai|dspy|haystack|mirascope|semantic_kernel
    """,
    re.VERBOSE | re.IGNORECASE,
)

# The exceptions that client libraries raise for an HTTP error status, and the error types of Anthropic's own spans.
_REFUSAL_TYPE = lazy_pattern(
    r"""
    \b(
        (APIStatus|HTTPStatus|ModelHTTP|BadRequest|Authentication|PermissionDenied|NotFound|Conflict|RequestTooLarge
        |UnprocessableEntity|RateLimit|InternalServer|BadGateway|ServiceUnavailable|Overloaded|ContextWindowExceeded
        |ModelProvider|ModelRateLimit|AI_APICall
        )Error
      | (Throttling|ModelThrottled|AccessDenied)Exception
      | (invalid_request|authentication|permission|not_found|rate_limit|overloaded)_error
    )\b
    """,
    re.VERBOSE,
)
# As in "Error code: 429", "status_code: 500", "503 UNAVAILABLE" at the start, or Go's `POST "http://...": 500`.
_ERROR_STATUS = lazy_pattern(
    r'(?:^|(?:error code|status[ _]code|http)\W{1,3}|POST "[^"]+": )([45]\d\d)(?![\w.])', re.IGNORECASE
)
# LiteLLM, Agno and the AI SDK raise the exception of an HTTP status for these too.
_NO_ANSWER = lazy_pattern(
    r"connection error|timed out|gateway time-?out|cannot connect to api|successful response|invalid json response",
    re.IGNORECASE,
)
_MAX_ERROR_CHARS = 500


def reason_for_scope(scope: str, model: str) -> IncompleteReason | None:
    """None if this instrumentation is verified for this model."""
    models = VERIFIED.get(scope)
    if models is _Models.ALL or _is_application(scope):
        return None
    if models is None or "gemini" in model:
        return "unverified"
    if models is _Models.NOT_CLAUDE_OR_GEMINI and "claude" in model:
        return "unverified"
    return None


def reason_for_call(call: ParsedModelCall, span: SpanView) -> IncompleteReason | None:
    """Why the call may have cost more or less than its span says, or None."""
    if call.usage is None:
        if call.outcome.termination == "error" and not _was_refused(span):
            return "raised"
        return None
    has_finish_reason = bool(call.event_fields)
    if call.outcome.termination != "success" and not has_finish_reason:  # the counts may be those of a stream's start
        return "raised"
    return reason_for_scope(span.scope, call.name)


@functools.lru_cache(maxsize=512)
def _is_application(scope: str) -> bool:
    if scope in VERIFIED:
        return False
    return _PLAIN_WORD.fullmatch(scope) is not None and _LIBRARY_WORD.search(scope) is None


def _was_refused(span: SpanView) -> bool:
    """Whether a failed span shows that the provider answered with an HTTP error status, and so billed nothing."""
    status = span.attributes.get("http.response.status_code")
    if isinstance(status, int):
        return _is_refusal_status(status)
    exception = last_exception(span)
    descriptions = (
        span.attributes.get(names.ERROR_TYPE),
        span.attributes.get("error"),
        span.status_text,
        exception.get("exception.type"),
        exception.get("exception.message"),
    )
    texts = [str(description)[:_MAX_ERROR_CHARS] for description in descriptions if description]
    for text in texts:
        if found := _ERROR_STATUS.search(text):
            return _is_refusal_status(int(found[1]))
    if any(_NO_ANSWER.search(text) for text in texts):
        return False
    return any(_REFUSAL_TYPE.search(text) for text in texts)


def _is_refusal_status(status: int) -> bool:
    """Any error status but a timeout's, after which the model may have gone on working."""
    return status >= 400 and not message_shows_billing(f"HTTP {status}")
