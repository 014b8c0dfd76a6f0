"""Turns a third-party span into a parsed one, by the dialect and the quirks that apply to it."""

import functools

from runvigil import attributes as names
from runvigil._config import Settings
from runvigil._dialects.base import Dialect, Quirks
from runvigil._dialects.completeness import reason_for_call, reason_for_scope
from runvigil._dialects.lookup import first_text, first_value, server_of
from runvigil._dialects.messages import last_message, reply_text
from runvigil._dialects.outcomes import hidden_outcome, span_outcome
from runvigil._dialects.registry import DIALECTS, detect_dialect, quirks_of
from runvigil._dialects.tool_values import unwrap_tool_arguments, unwrap_tool_result
from runvigil._model.outcome import SUCCESS, Outcome
from runvigil._model.parsed import ParsedModelCall, ParsedRun, ParsedSpan, ParsedToolCall
from runvigil._model.span import Attributes, Role, SpanView
from runvigil._model.steps import UNKNOWN_VALUE, ToolStep, is_empty, read_value
from runvigil._patterns import lazy_pattern
from runvigil._redaction.values import redact_content, redact_summary, safe_name

_STANDARD_SESSION_KEYS = (names.CONVERSATION_ID, names.SESSION, "session.id")
_SESSION_KEYS = _STANDARD_SESSION_KEYS + tuple(key for dialect in DIALECTS for key in dialect.session_keys)
_UUID = lazy_pattern(r"[ _-]?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def label_at_start(span: SpanView) -> tuple[Role, str] | None:
    """The role and name of a span that is already labelled as a run or a call when it starts.

    Returns:
        None for any other span, and for our own spans, which the recording API registers itself.
    """
    scope = span.scope
    if scope in (names.SCOPE, names.METER_SCOPE):
        return None
    quirks = quirks_of(scope)
    dialect, role = detect_dialect(span.name, span.attributes, quirks)
    if role in ("step", "graph"):
        return None
    name = _name(span, role, dialect, quirks)
    if role == "run":
        name = _without_uuid(name)
    return role, name


def parse(span: SpanView, settings: Settings, escaping: BaseException | None = None) -> ParsedSpan | None:
    """Read a span that has ended. It may call the user's mask hook, so hold no lock.

    Args:
        span: A span with one of `MARKER_ATTRIBUTES`. Check that first: most of an application's spans have none.
        settings: Say how the text of an error is redacted.
        escaping: For a run, an exception that began to be handled after its span started, and still is.

    Returns:
        None for a span that is no run, graph or call, unless it is a step that pauses its run. A tool call comes
        without its `input` and `output`, which `previews` gives to those who need them.
    """
    quirks = quirks_of(span.scope)
    dialect, role = detect_dialect(span.name, span.attributes, quirks)
    outcome = span_outcome(span, quirks, settings)
    if escaping is not None and outcome is SUCCESS:
        outcome = hidden_outcome(escaping, quirks, settings)

    if role == "step":
        if outcome.termination == "paused":
            return parse_step(span, settings)
        return None
    name = _name(span, role, dialect, quirks)
    if role == "model":
        return _complete_model_call(ParsedModelCall(name, outcome), span, dialect, quirks)
    if role == "tool":
        return _complete_tool_call(ParsedToolCall(name, outcome), span.attributes, dialect, quirks, settings)
    return _complete_run(ParsedRun(role, name, outcome), span, dialect, quirks)


def parse_step(span: SpanView, settings: Settings) -> ParsedRun:
    """Read an ended span that is no run or call itself, but has some beneath it."""
    quirks = quirks_of(span.scope)
    outcome = span_outcome(span, quirks, settings)
    is_fatal = outcome.failed and any(quirk.failed_step_fails_run for quirk in quirks)
    step = ParsedRun("step", safe_name(span.name), outcome)
    step.is_iteration = any(quirk.is_iteration(span.name) for quirk in quirks)
    step.session = session_of(span.attributes)
    step.decides_run_outcome = is_fatal or outcome.termination == "paused"
    return step


def previews(scope: str, attributes: Attributes, settings: Settings) -> tuple[str | None, str | None]:
    """The input and the output that a span carries, redacted. Each is None if absent, or if no content is kept."""
    if settings.content == "none":
        return None, None
    dialect, role = detect_dialect("", attributes, quirks_of(scope))
    span_input = first_value(attributes, names.INPUT, *dialect.input_keys)
    span_output = first_value(attributes, names.OUTPUT, *dialect.output_keys)
    if role != "model":
        span_input = dialect.content(role, span_input)
        span_output = dialect.content(role, span_output)
    if role == "tool":
        span_input = unwrap_tool_arguments(span_input)
        span_output, _ = unwrap_tool_result(span_output)
    elif role != "model":
        span_input = last_message(span_input)
        span_output = last_message(span_output)
    elif settings.content == "preview":
        span_output = last_message(span_output)
    return _preview(span_input, settings), _preview(span_output, settings)


def session_of(attributes: Attributes) -> str | None:
    """The id of the session or conversation that a span names, in any dialect."""
    session = first_text(attributes, *_SESSION_KEYS)
    if session is None:
        return None
    return safe_name(session)


def leaves_failed_runs_open(scope: str) -> bool:
    """Whether this instrumentation marks a failed run's span and then never ends it, so that we must."""
    return any(quirk.leaves_failed_runs_open for quirk in quirks_of(scope))


def _name(span: SpanView, role: Role, dialect: Dialect, quirks: tuple[Quirks, ...]) -> str:
    name = dialect.name(role, span.attributes)
    if name:
        return safe_name(name)
    if role == "model":  # a span's name is no model's, and must not be priced as one
        return ""
    name = dialect.name_in_span_name(span.name)
    for quirk in quirks:
        name = quirk.adjust_span_name(name)
    return safe_name(name)


def _without_uuid(run_name: str) -> str:
    """Frameworks give an unnamed agent a new id in each process, which would make each run a group of its own."""
    if "-" not in run_name:
        return run_name
    return _UUID.sub("", run_name) or "agent"


def _complete_run(run: ParsedRun, span: SpanView, dialect: Dialect, quirks: tuple[Quirks, ...]) -> ParsedRun:
    run.session = session_of(span.attributes)
    run.decides_run_outcome = run.outcome.termination == "paused"
    if run.role == "run":
        question = dialect.content("run", first_text(span.attributes, *dialect.input_keys))
        run.question = question if isinstance(question, str) else None
        output = dialect.content("run", first_value(span.attributes, *dialect.output_keys))
        run.answer = reply_text(output) if isinstance(output, str) else None
    dialect.read_run(run, span)
    for quirk in quirks:
        quirk.adjust_run(run, span)
    if span.scope != names.SCOPE:
        run.name = _without_uuid(run.name)
    if run.usage is not None and run.incomplete_reason is None:
        run.incomplete_reason = reason_for_scope(span.scope, run.model)
    if run.provider:
        run.provider = safe_name(run.provider)
    return run


def _complete_model_call(
    call: ParsedModelCall, span: SpanView, dialect: Dialect, quirks: tuple[Quirks, ...]
) -> ParsedModelCall | None:
    attributes = span.attributes
    call.server_address, call.server_port = server_of(attributes)
    dialect.read_model_call(call, attributes)
    for quirk in quirks:
        quirk.adjust_model_call(call, attributes)
    if output := first_text(attributes, *dialect.output_keys):
        call.step.read_text = functools.partial(reply_text, output)
    if call.provider:
        call.provider = safe_name(call.provider)
    if call.response_id:
        prompt = first_text(attributes, *dialect.input_keys)
        call.request_digest = hash((span.scope, call.server_address, call.server_port, prompt))
    if call.incomplete_reason is None:
        call.incomplete_reason = reason_for_call(call, span)
    # A framework may run its hooks inside the call's span. If a budget check raised there, no request was sent.
    if call.outcome.termination == "budget" and call.usage is None:
        return None
    return call


def _complete_tool_call(
    call: ParsedToolCall, attributes: Attributes, dialect: Dialect, quirks: tuple[Quirks, ...], settings: Settings
) -> ParsedToolCall:
    call_id = dialect.tool_call_id(attributes)
    if call_id:
        call.call_id = safe_name(call_id)
    wrapped_arguments = dialect.content("tool", first_value(attributes, *dialect.input_keys))
    arguments = unwrap_tool_arguments(wrapped_arguments)
    wrapped_result = dialect.content("tool", dialect.tool_result(attributes))
    result, reports_failure = unwrap_tool_result(wrapped_result)
    if reports_failure and call.outcome is SUCCESS:
        call.outcome = _reported_failure(result, settings)
    dialect.read_tool_call(call, attributes)
    for quirk in quirks:
        quirk.adjust_tool_call(call, attributes)

    given = UNKNOWN_VALUE if arguments is None else read_value(arguments)
    if call.outcome.failed:
        call.step = ToolStep(call.name, given, read_value(call.outcome.message), failed=True)
    elif wrapped_result is None:
        call.step = ToolStep(call.name, given)
    else:
        call.step = ToolStep(call.name, given, read_value(result), is_empty=is_empty(result))
    return call


def _reported_failure(result: object, settings: Settings) -> Outcome:
    """The outcome of a tool that returned an error in place of raising one. The text of that error is content."""
    if settings.content == "none":
        return Outcome("error", "it returned an error")
    return Outcome("error", redact_summary(result, settings))


def _preview(value: object, settings: Settings) -> str | None:
    if value is None:
        return None
    return redact_content(value, settings)
