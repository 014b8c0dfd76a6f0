"""The span of one of our runs. `Run` and `Recorder` both record through this."""

import contextlib
import functools
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event as SdkEvent

from runvigil import _sdk
from runvigil import attributes as names
from runvigil._config import Settings
from runvigil._guard import guarded, warn_once
from runvigil._model.outcome import SUCCESS, Outcome
from runvigil._model.parsed import ParsedRun
from runvigil._processor.labels import labels_of
from runvigil._processor.live_span import LiveSpan
from runvigil._processor.outside_data import content_around
from runvigil._processor.tracker import tracker
from runvigil._recording.failures import outcome_of, redact_stack_trace, stack_of
from runvigil._recording.scores import check_score, record_score
from runvigil._recording.span_handle import SpanHandle
from runvigil._redaction.values import event_fields, read_mapping, redact_error, redact_name, safe_name

_EXCEPTION_FIELDS = ("exception.type", "exception.message", "exception.stacktrace", "exception.escaped")
_UNREAD_ANSWER = "…"  # for an answer that is not text, where no preview is kept


class RunOptions(msgspec.Struct, frozen=True):
    """The arguments of `runvigil.run`."""

    name: str | None = None
    session: object = None
    input: object = None
    token_budget: int | None = None
    cost_budget: Decimal | None = None
    enforce_budget: bool | None = None
    labels: Mapping[str, object] | None = None


class RunSpan:
    """Making it starts the SDK's span, and `begin` makes that a run. It never changes the current context."""

    def __init__(
        self, options: RunOptions, context: Context, parent: SpanHandle | None = None, at: int | None = None
    ) -> None:
        name = safe_name(options.name or "agent")
        attributes = {names.OPERATION: "invoke_agent", names.AGENT_NAME: name}
        if options.session is not None:
            attributes[names.CONVERSATION_ID] = safe_name(options.session)
        if options.labels:
            tracker.uses_labels = True
        self.options = options
        self.parsed = ParsedRun("run", name)
        self.handle = SpanHandle(f"invoke_agent {name}", attributes, context, parent, at)
        if self.handle.settings.mask is not None:
            self.parsed.name = redact_name(name, self.handle.settings)

    def begin(self) -> None:
        handle = self.handle
        live = handle.live
        live.parsed = self.parsed
        if self.options.session is None and live.parent is not None and (session := handle.inherited_session()):
            handle.set_attributes({names.CONVERSATION_ID: redact_name(session, handle.settings)})
        if self.options.labels:
            live.given_labels = {**live.given_labels, **self.options.labels}
        if self.options.input is not None:
            preview = handle.content(self.options.input)
            handle.set_input(preview)
            self.parsed.question = self.options.input if type(self.options.input) is str else preview
        tracker.update(live, tracker.aggregator.label_own_run, live, self.parsed.name, self.options)
        if live.run.events is not None:
            live.run.events.max_length = _sdk.max_event_attribute_length(handle.sdk_span)
        _sdk.divert_events(handle.sdk_span, functools.partial(_add_sdk_event, live))

    def add_event(self, name: object, data: object, at: int | None = None) -> None:
        live = self.handle.live
        settings = live.processor.settings
        name = _event_name(name, settings)
        if type(data) is not dict:
            data = read_mapping(data)
        if name == names.ERROR:
            self._add_error_event(data, at)
            return
        handed = live.handed_content() if settings.content == "none" else None
        if tracker.add_event(live, name, event_fields(data, settings, handed), at) is None:
            warn_once("late event", 'runvigil: the event "%s" is lost: its run has ended', name)

    def add_labels(self, labels: Mapping[str, object]) -> None:
        """For the calls that start from now on, and for the run's span as it ends."""
        live = self.handle.live
        tracker.uses_labels = True
        live.given_labels = {**live.given_labels, **labels}
        live.labels = labels_of(live)

    def set_output(self, output: object, length: int = 0) -> None:
        """`length` is that of the whole, if `output` is only its start."""
        if not self.handle.live.ended:
            preview = self.handle.content(output, length)
            self.handle.set_output(preview)
            self.parsed.answer = output if type(output) is str else preview or _UNREAD_ANSWER

    def budget_violation(self) -> str | None:
        """A sentence, if this run or one above it is over its budget. The caller then refuses to go on."""
        live = self.handle.live
        runs = [live] + [ancestor for ancestor, _ in live.open_ancestors() if ancestor.role == "run"]
        for run in runs:
            if run.is_tracked and (violation := tracker.lock.run(run.run.totals.budget_violation)):
                run.run.totals.refusal = violation
                return violation
        return None

    def end(self, error: BaseException | None, at: int | None = None, fields: dict[str, Any] | None = None) -> None:
        """Log the last event, `done` or `error`, with these further `fields`, and end the span."""
        live = self.handle.live
        if live.ended or not live.is_tracked or live.run.events is None:  # or an interrupt cut `begin` short
            self.handle.end(at)
            return
        if live.open_requests:
            live.end_open_requests()
        fields = fields or {}
        if error is not None:
            fields |= self._note_exception(error)
        outcome = self.parsed.outcome
        self.handle.add_copies("error" if outcome.failed else "stop")
        if outcome.seq is None:
            self._add_last_event(outcome, fields, at)
            end = 0
        else:  # an `error` event has said so already
            end = at or time.time_ns()
        self.handle.end(max(end, live.run.events.last_time))

    def _add_error_event(self, data: Any, at: int | None) -> None:
        live = self.handle.live
        message = data
        others = None
        if type(data) is dict:
            others = dict(data)
            message = others.pop("message", None)
        elif self.handle.settings.content != "none":
            others = data
        if message is None:
            message = ""
        fields = self.handle.fields(others)
        summary, fields["message"] = self.handle.error(message)

        def add() -> None:
            event = tracker.aggregator.add_event(live, names.ERROR, fields, at, False)
            if event is not None and live.run.events is not None and not self.parsed.outcome.failed:
                self.parsed.outcome = Outcome("error", summary, fields[names.SEQ])
                live.run.events.evidence_seqs.add(fields[names.SEQ])

        tracker.update(live, add)

    def _note_exception(self, error: BaseException) -> dict[str, Any]:
        """Take the run's outcome from `error`. Returns the fields for the last event."""
        raised, text = outcome_of(error, self.handle)
        stated = self.parsed.outcome
        if not raised.failed:
            if stated is SUCCESS:
                self.parsed.outcome = raised
            return {}
        if stated.failed and raised.termination == "error":
            # As after `stop("timeout")` and then a raise: the reason that was given stands.
            self.parsed.outcome = Outcome(stated.termination, raised.message)
        else:
            self.parsed.outcome = raised
        type_name = safe_name(type(error).__name__)
        self.handle.set_attributes({names.ERROR_TYPE: type_name})
        stack = stack_of(error, self.handle.settings)
        return {"message": text, "exception.type": type_name, "exception.stacktrace": stack}

    def _add_last_event(self, outcome: Outcome, fields: dict[str, Any], at: int | None) -> None:
        fields["termination"] = outcome.termination
        if outcome.message:
            fields.setdefault("message", outcome.message)
        name = names.ERROR if outcome.failed else names.DONE
        live = self.handle.live
        # The span's end follows, and writes this with it.
        tracker.stage(live, tracker.aggregator.add_event, live, name, fields, at, not outcome.failed)
        self.parsed.outcome = Outcome(outcome.termination, outcome.message, fields[names.SEQ])


@guarded
def _add_sdk_event(run: LiveSpan, event: SdkEvent) -> None:
    """An event that other code adds to our span, through the OpenTelemetry API."""
    settings = run.processor.settings
    given = dict(event.attributes or {})
    if event.name == names.SCORE_EVENT:
        _score_from_event(run, given)
    exception = {key: given.pop(key) for key in _EXCEPTION_FIELDS if key in given}
    fields = event_fields(given, settings, run.handed_content())
    for key, value in exception.items():
        if key == "exception.message":
            fields[key] = redact_error(value, settings, content_around(run))
        elif key == "exception.stacktrace":
            fields[key] = redact_stack_trace(str(value), settings)
        else:
            fields[key] = safe_name(value)
    name = _event_name(event.name, settings)
    tracker.add_event(run, name, fields, int(event.timestamp), is_progress=event.name != "exception")


def _score_from_event(run: LiveSpan, fields: dict[str, Any]) -> None:
    """Another library has put an evaluation's result on our run, whose events keep no text under content "none"."""
    sdk_span = run()
    name = fields.get(names.SCORE_NAME)
    value = fields.get(names.SCORE_VALUE, fields.get(names.SCORE_LABEL))
    comment = fields.get(names.SCORE_COMMENT)
    with contextlib.suppress(ValueError):
        if sdk_span is not None:
            record_score(sdk_span.context, str(name), check_score(name, value, comment), comment)


def _event_name(name: object, settings: Settings) -> str:
    """The names that reports look for are ours, so the user's mask hook has no say in them."""
    text = safe_name(name) or "event"
    if settings.mask is None or text in (names.ERROR, names.TEXT_DELTA, "exception"):
        return text
    return redact_name(text, settings)
