"""The record of one call, and the running totals that such records add up to."""

from decimal import Decimal
from typing import Literal

import msgspec

from runvigil._formatting import usd_in_prose
from runvigil._model.reasons import IncompleteReason, in_order
from runvigil._pricing.charges import EXACT, exact_add
from runvigil._pricing.cost import UNPRICED, Cost
from runvigil._pricing.usage import UNKNOWN, Usage

STORED_SOURCE = "stored"  # the `source` of a stored response

_ZERO = Decimal(0)
_encode = msgspec.json.Encoder().encode


class Call(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Its span carries this as JSON in `runvigil.call`, so a field's name never changes."""

    kind: Literal["model", "tool", "total"]  # "total": a run's own report of usage that none of its calls gave
    seq: int
    name: str = ""  # of the model or the tool
    usage: Usage | None = None
    usd: Decimal | None = None
    saved_usd: Decimal | None = None
    source: str | None = None
    complete: bool = True
    error: str | None = None
    counted: bool = True  # False for a second report of a call that is counted already
    replaces: str | None = None  # the id of the span whose report of this call no longer counts
    covers: int = 0  # for a total: the calls with no usage that it stands for
    loop_length: int = 0  # for a tool call that completes a loop: the number of calls in one cycle of it
    # Why it is not complete: an `IncompleteReason`. Any text is read, since a later version may have written it.
    reason: str | None = None
    stored: bool = False  # a stored response: `usage` is what it once took, and nothing was billed this time
    marks: dict[str, str] | None = None  # what the detectors found in it: by kind, "warning" or "note"
    is_answer: bool = False  # a tool call by which the agent handed in its answer


class RunTotals(msgspec.Struct, array_like=True, gc=False):
    """The sum of all that lies beneath one open span. Journals store the fields by position: add new ones last."""

    token_budget: int | None = None
    cost_budget: Decimal | None = None
    model_calls: int = 0
    measured: int = 0  # the model calls that have usage
    priced: int = 0  # those that have a price
    incomplete: int = 0  # those whose price is missing or uncertain
    tool_calls: int = 0
    tool_failures: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    usd: Decimal = _ZERO
    saved_usd: Decimal = _ZERO
    own_usd: Decimal = _ZERO  # "own" leaves out sub-runs
    own_model_calls: int = 0
    iterations: int = 0  # own model calls that succeeded
    first_failure: str | None = None  # a sentence about the first tool or sub-run that failed
    first_failure_seq: int | None = None
    over_budget_seq: int | None = None
    loop: bool = False  # these three are read from version 1 of the journal, and `warnings` has taken their place
    cache_miss: bool = False
    last_result_empty: bool | None = None
    unsampled: bool = False  # the sampler dropped the trace, so third-party calls could not be seen
    # `incomplete` by reason. It is replaced and never changed, so that a snapshot can share it.
    gaps: dict[str, int] | None = None
    refusal: str | None = None  # why a budget refused a call beneath it
    warnings: tuple[str, ...] = ()  # their kinds

    def warn(self, kind: str) -> None:
        if kind not in self.warnings:
            self.warnings += (kind,)

    def add(self, call: Call, own: bool, sign: int = 1) -> None:
        """Count `call`, or with a `sign` of -1 take it back. It is `own` if no sub-run lies between."""
        if call.kind == "tool":
            self.tool_calls += sign
            if call.error is not None:
                self.tool_failures += sign
            return
        if call.covers:
            self.add_gap("no_usage", -sign * call.covers)
        else:
            self.model_calls += sign
            if own:
                self.own_model_calls += sign
                if call.error is None:
                    self.iterations += sign
        if not call.complete:
            self.add_gap(call.reason or "no_usage", sign)
        usage = call.usage
        if usage is not None:
            self.measured += sign
        if usage is not None and not call.stored:
            self.input_tokens += sign * (usage.input_tokens or 0)
            self.output_tokens += sign * (usage.output_tokens or 0)
            self.cache_read_tokens += sign * (usage.cache_read_tokens or 0)
            self.cache_write_tokens += sign * (usage.cache_write_tokens or 0)
            self.reasoning_tokens += sign * (usage.reasoning_tokens or 0)
        if call.usd is not None:
            self.priced += sign
            own_usd = call.usd if own else _ZERO
            self._add_dollars(sign, call.usd, own_usd, call.saved_usd or _ZERO)

    def add_gap(self, reason: str, count: int = 1) -> None:
        """Count something that makes the cost incomplete, or with a negative `count` take it back."""
        self.incomplete += count
        gaps = self.gaps or {}
        self.gaps = gaps | {reason: gaps.get(reason, 0) + count}

    def snapshot(self) -> "RunTotals":
        """A copy to encode. Encoding a `Decimal` can run a signal handler, which must not change it meanwhile."""
        return msgspec.structs.replace(self)

    def exclude_sub_run(self, sub_run: "RunTotals") -> None:
        """A span beneath turned out to be a run, so its calls were never this one's own."""
        self._add_dollars(-1, _ZERO, sub_run.own_usd, _ZERO)
        self.own_model_calls -= sub_run.own_model_calls
        self.iterations -= sub_run.iterations

    @property
    def complete(self) -> bool:
        return self.priced > 0 and self.incomplete <= 0 and not self.unsampled

    @property
    def reasons(self) -> list[IncompleteReason]:
        """Why the cost is incomplete. Empty if it is complete."""
        if self.complete:
            return []
        found = {reason for reason, count in (self.gaps or {}).items() if count > 0}
        if self.unsampled:
            found.add("unsampled")
        return in_order(found) or ["unseen"]

    @property
    def calls_that_a_total_covers(self) -> int:
        """A run's own report of its usage makes up for the calls that gave none, but not for one that raised."""
        return max((self.gaps or {}).get("no_usage", 0), 0)

    @property
    def cost(self) -> Cost:
        if not self.priced:
            return UNPRICED
        return Cost(self.usd, self.saved_usd, None, self.complete)

    @property
    def usage(self) -> Usage:
        if not self.measured:
            return UNKNOWN
        return Usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens,
        )

    def budget_violation(self) -> str | None:
        """A sentence that says which budget is exceeded, if one is."""
        tokens = self.input_tokens + self.output_tokens
        if self.token_budget is not None and tokens > self.token_budget:
            return f"The run used {tokens} tokens, over its budget of {self.token_budget}."
        if self.cost_budget is not None and self.usd > self.cost_budget:
            return f"The run cost {usd_in_prose(self.usd)}, over its budget of {usd_in_prose(self.cost_budget)}."
        return None

    def _add_dollars(self, sign: int, usd: Decimal, own_usd: Decimal, saved_usd: Decimal) -> None:
        """A signal handler that records a call can run after any function call here. If one did, add again."""
        combine = exact_add if sign > 0 else EXACT.subtract
        while True:
            before = self.usd
            new_usd = combine(before, usd)
            new_own_usd = combine(self.own_usd, own_usd)
            new_saved_usd = combine(self.saved_usd, saved_usd)
            if self.usd is before:
                self.usd = new_usd
                self.own_usd = new_own_usd
                self.saved_usd = new_saved_usd
                return


def encode_call(call: Call) -> str:
    return _encode(call).decode()


def decode_call(text: str) -> Call:
    return msgspec.json.decode(text, type=Call)
