"""LlamaIndex, as OpenInference instruments it. Each method of a model or a tool gets a span of that kind."""

from runvigil._dialects.base import ToolResult, ToolWrapper
from runvigil._dialects.lookup import json_object
from runvigil._dialects.method_spans import MethodSpanQuirks
from runvigil._dialects.vendors.openinference import INPUT_TOKENS, SPAN_KIND
from runvigil._model.span import Attributes, Role
from runvigil._patterns import lazy_pattern

_AGENT_RUN = lazy_pattern(r"\w*Agent(Workflow)?\.run")
_REQUEST_METHOD = lazy_pattern(r"\.a?(stream_)?(chat|complete)$")


class LlamaIndexQuirks(MethodSpanQuirks):
    scope = "openinference.instrumentation.llama_index"
    methods = ("run", "query", "aquery", "chat", "achat", "stream_chat", "astream_chat")

    def adjust_role(self, role: Role, span_name: str, attributes: Attributes) -> Role:
        if attributes.get(SPAN_KIND) == "LLM":
            sends_request = INPUT_TOKENS in attributes or _REQUEST_METHOD.search(span_name)
            return "model" if sends_request else "step"
        if span_name == "FunctionTool.__call__":  # it only calls `FunctionTool.call`, which has a span too
            return "step"
        if _AGENT_RUN.fullmatch(span_name):
            return "run"
        return super().adjust_role(role, span_name, attributes)


class LlamaIndexWrapper(ToolWrapper):
    """A `ToolOutput`."""

    def unwrap_result_text(self, text: str) -> ToolResult | None:
        if not text.startswith('{"blocks":'):
            return None
        output = json_object(text)
        if "raw_output" not in output:
            return None
        return ToolResult(output["raw_output"], failed=output.get("is_error") is True)
