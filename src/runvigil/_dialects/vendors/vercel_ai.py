"""Vercel's AI SDK. Up to version 6 it writes `ai.*` attributes. Version 7 writes those or the GenAI conventions."""

from runvigil import attributes as names
from runvigil._dialects.base import Quirks
from runvigil._dialects.lookup import first_text, first_value, json_object, unquoted
from runvigil._dialects.messages import last_message_in
from runvigil._dialects.replies import use_reported_usage
from runvigil._dialects.vendors.genai import GenAIDialect
from runvigil._model.parsed import ParsedModelCall, ParsedRun
from runvigil._model.span import Attributes, Role, SpanView
from runvigil._patterns import lazy_pattern

_OPERATION = "ai.operationId"
_MODEL = "ai.model.id"
_PROVIDER = "ai.model.provider"
_UNCACHED_INPUT = "ai.usage.inputTokenDetails.noCacheTokens"
_EMBEDDED_TOKENS = "ai.usage.tokens"
_STREAMS = ("ai.streamText", "ai.streamObject")
_RUNS = ("ai.generateText", "ai.generateObject", *_STREAMS)
_LAST_STEP_REASONS = ("stop", "length", "content-filter")
# The id of a tool that the provider runs and bills apart from tokens, such as `openai.web_search`.
_BILLED_TOOL = lazy_pattern(r'"id":"\w+\.\w*(search|code_interpreter|code_execution|image_generation)')


class AISDKDialect(GenAIDialect):
    """The `ai.*` attributes. A model call has some `gen_ai.*` ones too, but not the cache's."""

    markers = (_OPERATION,)
    input_keys = ("ai.toolCall.args", "ai.toolCall.input", "ai.prompt", "ai.prompt.messages")
    output_keys = ("ai.toolCall.result", "ai.toolCall.output", "ai.response.text", "ai.response.object")
    session_keys = ("ai.telemetry.metadata.sessionId", "ai.settings.context.sessionId")
    agent_name_keys = ("ai.telemetry.functionId",)
    tool_name_keys = ("ai.toolCall.name",)
    operation_keys = (_OPERATION,)
    input_token_keys = ("ai.usage.inputTokens", *GenAIDialect.input_token_keys, _EMBEDDED_TOKENS)
    output_token_keys = ("ai.usage.outputTokens", *GenAIDialect.output_token_keys)
    reasoning_keys = ("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens")
    cache_read_keys = ("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens")
    cache_write_keys = ("ai.usage.inputTokenDetails.cacheWriteTokens",)

    def role(self, attributes: Attributes) -> Role:
        operation = first_text(attributes, _OPERATION) or ""
        if operation in _RUNS:
            return "run"
        if operation == "ai.toolCall":
            return "tool"
        if ".do" in operation:  # as in `ai.generateText.doGenerate`
            return "model"
        return "step"

    def name(self, role: Role, attributes: Attributes) -> str | None:
        if role == "model":
            return first_text(attributes, "ai.response.model", _MODEL)
        return super().name(role, attributes)

    def content(self, role: Role, value: object) -> object:
        if role == "tool":
            return unquoted(value)
        if not isinstance(value, str) or not value.startswith(('{"system":', '{"prompt":')):
            return value
        request = json_object(value)
        prompt = first_value(request, "prompt", "messages")
        if isinstance(prompt, str):
            return prompt
        return last_message_in(prompt) or value

    def read_run(self, run: ParsedRun, span: SpanView) -> None:
        super().read_run(run, span)
        run.model = first_text(span.attributes, _MODEL) or ""
        run.provider = first_text(span.attributes, _PROVIDER)
        run.incomplete_reason = "unverified"  # a total has no tier, and nothing that is billed apart from tokens

    def read_model_call(self, call: ParsedModelCall, attributes: Attributes) -> None:
        super().read_model_call(call, attributes)
        call.request_model = first_text(attributes, _MODEL)
        call.provider = first_text(attributes, _PROVIDER)
        _read_provider_details(call, attributes)
        # Before version 6 the counts are each provider's own, and some spans have no cache reads.
        is_normalised = _UNCACHED_INPUT in attributes or _EMBEDDED_TOKENS in attributes
        if call.usage is not None and not is_normalised:
            call.incomplete_reason = "unverified"

    def tool_call_id(self, attributes: Attributes) -> str | None:
        return first_text(attributes, "ai.toolCall.id")


class LegacySpanQuirks(Quirks):
    """The spans with `ai.*` attributes."""

    def applies_to(self, scope: str) -> bool:
        return scope == "ai"

    def shows_failure(self, span: SpanView) -> bool:
        """When a request fails, the span of the whole stream ends with no error, and with no total of its usage."""
        attributes = span.attributes
        if first_text(attributes, _OPERATION) not in _STREAMS:
            return False
        reason = first_text(attributes, "ai.response.finishReason")
        if reason == "error":
            return True
        total = first_value(attributes, "ai.usage.inputTokens", "ai.usage.promptTokens")
        return total is None and reason is not None and reason not in _LAST_STEP_REASONS

    def error_message(self, attributes: Attributes) -> str | None:
        if first_text(attributes, _OPERATION) in _STREAMS:
            return "A model call failed, and the stream ended early"
        return None

    def adjust_run(self, run: ParsedRun, span: SpanView) -> None:
        run.incomplete_reason = "unverified"

    def adjust_model_call(self, call: ParsedModelCall, attributes: Attributes) -> None:
        """A span processor may have rewritten the span in another dialect, and other code may use this scope's name."""
        is_as_written = _OPERATION in attributes and "openinference.span.kind" not in attributes
        if call.usage is not None and not is_as_written:
            call.incomplete_reason = "unverified"


class GenAISpanQuirks(Quirks):
    """The spans of `@ai-sdk/otel` that follow the GenAI conventions."""

    failed_step_fails_run = True  # the span of a stream that failed has no error

    def applies_to(self, scope: str) -> bool:
        return scope == "gen_ai"

    def adjust_role(self, role: Role, span_name: str, attributes: Attributes) -> Role:
        if attributes.get(names.OPERATION) == "rerank":  # it is billed, though not by tokens
            return "model"
        return role

    def adjust_run(self, run: ParsedRun, span: SpanView) -> None:
        run.incomplete_reason = "unverified"

    def adjust_model_call(self, call: ParsedModelCall, attributes: Attributes) -> None:
        """Only the calls of `generateText` and `streamText` are verified, and only they state their duration."""
        if call.usage is None or attributes.get(names.OPERATION) == "embeddings":
            return
        _read_provider_details(call, attributes)
        if "gen_ai.client.operation.duration" not in attributes:
            call.incomplete_reason = "unverified"


def _read_provider_details(call: ParsedModelCall, attributes: Attributes) -> None:
    """Anthropic's metadata has its whole usage, with searches and the cache's lifetime. OpenAI's has the tier."""
    if call.usage is None:
        return
    has_whole_usage = False
    for value in json_object(attributes.get("ai.response.providerMetadata")).values():
        metadata = json_object(value)
        call.service_tier = first_text(metadata, "serviceTier") or call.service_tier
        if "input_tokens" in json_object(metadata.get("usage")):
            has_whole_usage = use_reported_usage(call, {"usage": metadata["usage"]})
    tools = first_value(attributes, "ai.prompt.tools", "gen_ai.tool.definitions")
    if not has_whole_usage and _BILLED_TOOL.search(str(tools)):
        call.incomplete_reason = "partial"
