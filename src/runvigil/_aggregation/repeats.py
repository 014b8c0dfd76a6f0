"""Responses that are reported again later: replayed from a store, or polled while they run in the background."""

from collections import OrderedDict
from typing import Generic

import msgspec

from runvigil._aggregation.billing import as_stored
from runvigil._aggregation.reports import Match, call_of, current_report, report_of
from runvigil._aggregation.state import S
from runvigil._model.parsed import ParsedModelCall
from runvigil._pricing.model_names import same_model

_MAX_RESPONSES = 10_000
_MAX_BACKGROUND_RESPONSES = 512


class _Response(msgspec.Struct, gc=False):
    model: str
    input_tokens: int | None
    output_tokens: int | None
    request_digest: int | None

    def has_same_figures(self, other: "_Response") -> bool:
        has_same_counts = self.input_tokens == other.input_tokens and self.output_tokens == other.output_tokens
        return has_same_counts and same_model(self.model, other.model)

    def answers_another_request(self, other: "_Response") -> bool:
        if self.request_digest is None or other.request_digest is None:
            return False
        return self.request_digest != other.request_digest


class RepeatedResponses(Generic[S]):
    """It remembers the latest responses by id. One that it has forgotten is billed again if it is replayed."""

    def __init__(self) -> None:
        # The key is the id's hash, since an id can be long. None marks an id that a server gave to different responses.
        self._billed: OrderedDict[int, _Response | None] = OrderedDict()
        self._background: OrderedDict[str, S] = OrderedDict()

    def forget_all(self) -> None:
        self._billed.clear()
        self._background.clear()

    def recognize(self, span: S, parsed: ParsedModelCall, response_id: str, match: Match[S] | None) -> Match[S] | None:
        """If the span's response is a replay, make its call free.

        Returns:
            `match`, which is another report of the same request, or else an earlier poll of the same response.
        """
        match = self._match_with_earlier_poll(span, parsed, response_id, match)
        if parsed.usage is None or parsed.is_stored:
            return match
        # Another processor may send its bill elsewhere, so what it has billed is not free here.
        key = hash((response_id, span.processor_number()))
        response = _Response(parsed.name, parsed.usage.input_tokens, parsed.usage.output_tokens, parsed.request_digest)
        if key not in self._billed:
            self._billed[key] = response
            if len(self._billed) > _MAX_RESPONSES:
                self._billed.popitem(last=False)
            return match

        self._billed.move_to_end(key)
        billed = self._billed[key]
        if billed is None:
            return match
        if match is not None or billed.answers_another_request(response):
            # Of several reports of one call, the last is the outermost, and so the one that a store repeats.
            self._billed[key] = response
        elif not billed.has_same_figures(response):
            self._billed[key] = None
        elif not parsed.is_metered:
            report_of(span).record = as_stored(call_of(span))
        return match

    def _match_with_earlier_poll(
        self, span: S, parsed: ParsedModelCall, response_id: str, match: Match[S] | None
    ) -> Match[S] | None:
        first_poll = self._background.get(response_id)
        if first_poll is not None and match is None:
            counted = current_report(first_poll)
            brings_the_usage = parsed.usage is not None and call_of(counted).usage is None
            return Match(counted, is_replaced=brings_the_usage)
        if first_poll is None and parsed.is_background:
            self._background[response_id] = span if match is None else match.span
            if len(self._background) > _MAX_BACKGROUND_RESPONSES:
                self._background.popitem(last=False)
        return match
