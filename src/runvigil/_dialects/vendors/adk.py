"""Google's Agent Development Kit: its own spans, and those that OpenInference makes in their place."""

from runvigil import attributes as names
from runvigil._dialects.base import Quirks, ToolResult, ToolWrapper
from runvigil._dialects.lookup import first_text, json_object
from runvigil._dialects.replies import read_reply
from runvigil._dialects.vendors import openinference
from runvigil._dialects.vendors.genai import GenAIDialect, provider_of
from runvigil._model.parsed import ParsedModelCall
from runvigil._model.span import Attributes, Role
from runvigil._patterns import lazy_pattern
from runvigil._redaction.values import safe_name

_GENAI = GenAIDialect()
_NAME_IN_BRACKETS = lazy_pattern(r"(?:invocation|agent_run) \[(.+)\]")


class ADKQuirks(Quirks):
    def applies_to(self, scope: str) -> bool:
        return scope in ("gcp.vertex.agent", "openinference.instrumentation.google_adk")

    def adjust_role(self, role: Role, span_name: str, attributes: Attributes) -> Role:
        if role == "tool" and span_name.startswith("execute_tool (merged"):  # it repeats tools that ran side by side
            return "step"
        if role == "step" and span_name.startswith("invocation ["):
            return "run"
        return role

    def adjust_span_name(self, span_name: str) -> str:
        """`invocation [shop]` is named after the application."""
        match = _NAME_IN_BRACKETS.fullmatch(span_name)
        if match is None:
            return span_name
        return match[1]

    def adjust_model_call(self, call: ParsedModelCall, attributes: Attributes) -> None:
        """OpenInference names Google as every model's provider, and leaves out the cache. ADK's own keys do not."""
        if openinference.SPAN_KIND not in attributes:
            return
        if names.GEN_AI_INPUT_TOKENS in attributes:
            _GENAI.read_model_call(call, attributes)
            read_reply(call, attributes.get("output.value"))
        call.name = safe_name(first_text(attributes, names.RESPONSE_MODEL) or call.name)
        call.provider = provider_of(attributes)


class ADKWrapper(ToolWrapper):
    """A `FunctionResponse`, as OpenInference writes it."""

    def unwrap_result_text(self, text: str) -> ToolResult | None:
        if not text.startswith('{"id":"') or '"response":' not in text:
            return None
        message = json_object(text)
        if message.keys() != {"id", "name", "response"}:
            return None
        response = message["response"]
        if isinstance(response, dict) and response.keys() == {"result"}:  # ADK wraps any result that is no dict
            response = response["result"]
        return ToolResult(response, failed=False)
