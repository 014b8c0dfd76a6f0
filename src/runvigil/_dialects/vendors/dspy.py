"""DSPy, as OpenInference instruments it."""

from runvigil._dialects.lookup import first_text
from runvigil._dialects.method_spans import MethodSpanQuirks
from runvigil._model.parsed import ParsedModelCall, ParsedToolCall
from runvigil._model.span import Attributes
from runvigil._patterns import lazy_pattern
from runvigil._pricing.usage import counted_usage

_USAGE_START = "usage=Usage("
_COUNT = lazy_pattern(r"(\w+)=(\d{1,12})\b")
_ANSWER_TOOLS = ("finish", "submit")


class DSPyQuirks(MethodSpanQuirks):
    scope = "openinference.instrumentation.dspy"
    methods = ("forward", "aforward", "__call__", "acall")

    def adjust_model_call(self, call: ParsedModelCall, attributes: Attributes) -> None:
        """The span has no counts, but its output is the `repr` of a response, which ends with them."""
        output = first_text(attributes, "output.value") or ""
        start = output.rfind(_USAGE_START)
        if call.usage is not None or start < 0 or not output.startswith('"Response('):
            return
        fields = output[start : output.find(")", start)]
        counts = {name: int(count) for name, count in _COUNT.findall(fields)}
        if not counts.get("input_tokens") or "output_tokens" not in counts:
            return
        usage = counted_usage(
            input_tokens=counts["input_tokens"],
            output_tokens=counts["output_tokens"],
            cache_read_tokens=counts.get("cache_read_tokens"),
            cache_write_tokens=counts.get("cache_write_tokens"),
            reasoning_tokens=counts.get("reasoning_tokens"),
            input_audio_tokens=counts.get("input_audio_tokens"),
            output_audio_tokens=counts.get("output_audio_tokens"),
        )
        if usage.known:
            call.usage = usage
            call.cache_reported = "cache_read_tokens" in counts

    def adjust_tool_call(self, call: ParsedToolCall, attributes: Attributes) -> None:
        call.is_answer = call.name in _ANSWER_TOOLS
