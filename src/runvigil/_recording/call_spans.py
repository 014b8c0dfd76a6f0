"""The spans of our own model calls and tool calls. `ModelCall`, `ToolCall` and `Recorder` record through these."""

import functools
import re
from typing import Any

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from runvigil import _dialects, _sdk
from runvigil import attributes as names
from runvigil._model.bucket import usage_attributes
from runvigil._model.outcome import SUCCESS, Outcome, termination_of
from runvigil._model.parsed import ParsedModelCall, ParsedToolCall
from runvigil._model.refusals import is_refusal
from runvigil._model.steps import UNKNOWN_VALUE, ToolStep, finish_of, is_empty, read_value
from runvigil._patterns import lazy_pattern
from runvigil._pricing.responses import ResponseAccumulator, reply_carried_by
from runvigil._pricing.usage import Usage, sum_usage
from runvigil._processor.tracker import tracker
from runvigil._recording.failures import outcome_of
from runvigil._recording.span_handle import SpanHandle
from runvigil._redaction.names import safe_id
from runvigil._redaction.values import LOOK_AHEAD, VALUE_BYTES, redact_name, safe_name

_CLIENT = SpanKind.CLIENT
_NO_RESULT = object()
_EMBEDDING_MODEL = lazy_pattern(r"embed|minilm|\b(voyage|bge|gte|e5)-(?!.*rerank)", re.IGNORECASE)
_FINISH_REASON = lazy_pattern(r"[a-z_-]{1,40}")


class CallSpan:
    """What both kinds of call share. It never changes the current context."""

    parsed: ParsedModelCall | ParsedToolCall
    handle: SpanHandle | None = None  # once it has started
    _output: str | None = None
    _error_text = ""

    def fail(self, message: object) -> None:
        if self.handle is not None:
            summary, self._error_text = self.handle.error(message)
            self.parsed.outcome = Outcome("error", summary)

    def _attach(self, handle: SpanHandle, input: object) -> str | None:
        """Take the span that has just started. Returns the preview of `input`."""
        handle.live.parsed = self.parsed
        self.handle = handle
        preview = None if input is None else handle.content(input)
        handle.set_input(preview)
        return preview

    def _write_outcome(self, handle: SpanHandle, error: BaseException | None) -> None:
        if error is not None:
            raised, text = outcome_of(error, handle)
            if raised.failed or self.parsed.outcome is SUCCESS:
                self.parsed.outcome = raised
                self._error_text = text
        handle.set_output(self._output)
        if self.parsed.outcome.failed:
            error_type = "_OTHER" if error is None else safe_name(type(error).__name__)
            handle.set_attributes({names.ERROR_TYPE: error_type})
            _sdk.set_error(handle.sdk_span, self.parsed.outcome.message)


class ModelSpan(CallSpan):
    parsed: ParsedModelCall
    _finish_reason = "stop"

    def __init__(self, model: object, provider: object, input: object = None, service_tier: str | None = None) -> None:
        name = safe_name(model) if model else ""
        provider_name = safe_name(provider) if provider else None
        self.parsed = ParsedModelCall(name, request_model=name, provider=provider_name, service_tier=service_tier)
        self._input = input
        self._response = ResponseAccumulator(provider_name, VALUE_BYTES + LOOK_AHEAD)

    def begin(self, context: Context, parent: SpanHandle | None, at: int | None = None) -> None:
        parsed = self.parsed
        operation = operation_of(parsed.name)
        attributes = {names.OPERATION: operation}
        if parsed.name:
            attributes[names.REQUEST_MODEL] = parsed.name
        if parsed.provider:
            attributes[names.PROVIDER] = parsed.provider
        handle = SpanHandle(f"{operation} {parsed.name}".rstrip(), attributes, context, parent, at, _CLIENT)
        self._attach(handle, self._input)
        if type(self._input) in (list, tuple):
            parsed.event_fields["messages"] = len(self._input)  # type: ignore[arg-type]
        self._input = None
        tracker.update(handle.live, tracker.aggregator.label, handle.live, "model", parsed.name)

    def record(self, response: object, usage: object, output: object, model: str | None) -> None:
        if response is not None:
            self._response.read(response)
            if self.handle is not None and (handed := self.handle.live.handed_content()):
                handed.add(response)
        if usage is not None:
            self.parsed.usage = Usage.parse(usage, self.parsed.provider)
        if model:
            self._response.model = model
        if output is not None and self.handle is not None:
            self._output = self.handle.content(output)
            text = output if type(output) is str else self._output
            self.parsed.step.read_text = lambda: text

    def fail(self, message: object) -> None:
        if self.handle is not None and (handed := self.handle.live.handed_content()):
            handed.add(self._response.text)  # a stream's chunks may end in the middle of a word
        super().fail(message)

    def end(self, error: BaseException | None, at: int | None = None) -> None:
        handle = self.handle
        assert handle is not None
        if not handle.live.ended:
            if error is not None:
                self._read_error(error)
            self._read_response(handle)
            self._read_reply()
            self._write_outcome(handle, error)
            handle.add_copies("error" if self.parsed.outcome.failed else self._finish_reason)
        handle.end(at)

    def _read_error(self, error: BaseException) -> None:
        """A client may raise after a reply that was billed, as when it cannot parse the answer."""
        response = self._response
        if self.parsed.usage is not None or response.usage is not None or response.streamed:
            return
        reply = reply_carried_by(error, self.parsed.provider)
        if reply is not None:
            response.read(reply)
        if response.usage is None and termination_of(error) == "error" and not is_refusal(error):
            self.parsed.incomplete_reason = "raised"

    def _read_reply(self) -> None:
        """A reply may report a failure although its status was 200."""
        response = self._response
        if response.failure is not None and self.parsed.outcome is SUCCESS:
            self.fail(response.failure)
        if self.parsed.step.read_text is None and (response.text_length or response.stopped):
            self.parsed.step.read_text = response.text.__str__

    def _take_usage(self) -> None:
        parsed = self.parsed
        response = self._response
        parsed.partial = not response.finished or response.has_unpriced_events
        if not response.earlier:
            parsed.usage = response.usage
            return
        response.start_next_response()
        parsed.responses = tuple(response.earlier.values())
        parsed.usage = sum_usage([each.usage for each in parsed.responses])

    def _read_response(self, handle: SpanHandle) -> None:
        parsed = self.parsed
        response = self._response
        if parsed.usage is None:
            self._take_usage()
        parsed.is_stored |= response.is_stored
        parsed.is_background |= response.is_background
        if parsed.usage is not None and not parsed.usage.known:
            parsed.usage = None
        attributes: dict[str, Any] = {}
        if parsed.usage is not None:
            parsed.usage = _with_safe_names(parsed.usage)
            attributes |= usage_attributes(parsed.usage)
        if response.model:
            parsed.name = safe_name(response.model)
            attributes[names.RESPONSE_MODEL] = parsed.name
        if response.response_id:
            parsed.response_id = safe_id(response.response_id)
            attributes[names.RESPONSE_ID] = parsed.response_id
        if response.finish_reason and (reason := _plain_word(response.finish_reason)):
            self._finish_reason = reason
            attributes[names.FINISH_REASONS] = (reason,)
        handle.set_attributes(attributes)
        if response.service_tier and parsed.service_tier != "batch":  # a batch's responses say "default"
            parsed.service_tier = response.service_tier
        parsed.step.finish = finish_of(response.finish_reason)
        if response.failure is not None and parsed.usage is None:
            parsed.incomplete_reason = "raised"
        if response.asked_for_tools is not None:
            parsed.step.asked_for_tools = response.asked_for_tools
            parsed.event_fields["askedForTools"] = response.asked_for_tools
        if self._output is None and response.text_length:
            self._output = handle.content(response.text, response.text_length)


class ToolSpan(CallSpan):
    parsed: ParsedToolCall

    def __init__(self, name: object, arguments: object, call_id: object = None) -> None:
        self.parsed = ParsedToolCall(safe_name(name))
        if call_id is not None:
            self.parsed.call_id = safe_name(call_id)
        self.start_fields: dict[str, Any] | None = {}  # for the `tool_call_start` event; None if that was never seen
        self._arguments = arguments
        self._result: object = _NO_RESULT

    def begin(self, context: Context, parent: SpanHandle | None, at: int | None = None) -> None:
        parsed = self.parsed
        attributes = {names.OPERATION: "execute_tool", names.TOOL_NAME: parsed.name}
        if parsed.call_id:
            attributes[names.TOOL_CALL_ID] = parsed.call_id
        handle = SpanHandle(f"execute_tool {parsed.name}", attributes, context, parent, at)
        if handle.settings.mask is not None:
            parsed.name = redact_name(parsed.name, handle.settings)
            parsed.call_id = parsed.call_id and redact_name(parsed.call_id, handle.settings)
        preview = self._attach(handle, self._arguments)
        live = handle.live

        def label_and_log() -> None:
            tracker.aggregator.label(live, "tool", parsed.name)
            run = live.enclosing_run()
            if run is not None and self.start_fields is not None:
                fields = self.start_fields | {"callId": parsed.call_id or live.id, "name": parsed.name}
                if preview is not None:
                    fields["args"] = preview
                tracker.aggregator.add_event(run, names.TOOL_CALL_START, fields, at, not run.run.last_tool_failed)

        tracker.update(live, label_and_log)

    def record(self, result: object) -> None:
        if self.handle is None:
            return
        settings = self.handle.settings
        self._result, reports_failure = _dialects.unwrap_tool_result(result)
        if self._result is not None:
            self._output = self.handle.content(self._result)
        if reports_failure and settings.content == "none":
            self.parsed.outcome = Outcome("error", "it returned an error")
        elif reports_failure:
            self.fail(self._result)

    def end(self, error: BaseException | None, at: int | None = None) -> None:
        handle = self.handle
        assert handle is not None
        if not handle.live.ended:
            self._write_outcome(handle, error)
            handle.add_copies()
            self._describe_result()
        handle.end(at)
        self._arguments = None
        self._result = _NO_RESULT

    def _describe_result(self) -> None:
        parsed = self.parsed
        parsed.output = self._output
        parsed.error_text = self._error_text
        failed = parsed.outcome.failed
        result = parsed.outcome.message if failed else self._result
        if result is _NO_RESULT:
            return
        arguments = UNKNOWN_VALUE if self.start_fields is None else read_value(self._arguments)
        parsed.step = ToolStep(parsed.name, arguments, read_value(result), failed, is_empty(result))


@functools.lru_cache(maxsize=256)
def operation_of(model: str, otherwise: str = "chat") -> str:
    """A call's `gen_ai.operation.name`, as far as the model's name tells."""
    return "embeddings" if _EMBEDDING_MODEL.search(model) else otherwise


@functools.lru_cache(maxsize=64)
def _plain_word(reason: str) -> str | None:
    """A finish reason is kept under every content setting, so free text in its place is left out."""
    if _FINISH_REASON.fullmatch(reason) and safe_name(reason) == reason:
        return reason
    return None


def _with_safe_names(usage: Usage) -> Usage:
    region = usage.region and safe_name(usage.region)
    service_tier = usage.service_tier and safe_name(usage.service_tier)
    if region == usage.region and service_tier == usage.service_tier:
        return usage
    return replace(usage, region=region, service_tier=service_tier)


def context_under(run: SpanHandle, context: Context) -> Context:
    """The context for a call of `run`: `context` itself, unless the call is made in another thread or another run."""
    if _sdk.span_in(context) is run.current:
        return context
    span = tracker.find(trace.get_current_span(context).get_span_context())
    while span is not None and span is not run.live and not (span.is_tracked and span.run.events is not None):
        span = span.parent
    if span is run.live:
        return context
    return trace.set_span_in_context(run.current, context)
