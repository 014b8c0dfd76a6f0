"""The price of an ended span. Pricing can be slow and can log, so an adapter does it before it calls the aggregator."""

from decimal import Decimal

from msgspec.structs import replace

from runvigil._aggregation.state import SpanState
from runvigil._config import Settings
from runvigil._detectors.cache_miss import MIN_CACHED_PROMPT_TOKENS
from runvigil._model.parsed import ParsedModelCall, ParsedSpan, ParsedToolCall
from runvigil._pricing.charges import EXACT
from runvigil._pricing.cost import UNPRICED, Cost, price_with, provider_by_address
from runvigil._pricing.usage import Usage

_MINUTE_NS = 60 * 10**9


def price_span(span: SpanState, parsed: ParsedSpan, end: int, settings: Settings) -> Cost:
    """At the rates of the time `end`. A run is priced only if it reports usage, and no call beneath it did."""
    if isinstance(parsed, ParsedModelCall):
        return price_model_call(parsed, end, settings)
    if isinstance(parsed, ParsedToolCall) or parsed.usage is None:
        return UNPRICED
    if not span.is_tracked:
        model = parsed.model
    elif span.run.totals.measured:
        return UNPRICED
    else:
        model = parsed.model or span.run.last_model
    minute = end // _MINUTE_NS
    return price_with(settings, parsed.usage, model, parsed.provider, None, minute, parsed.request_model)


def price_model_call(call: ParsedModelCall, end: int, settings: Settings) -> Cost:
    if call.usage is None:
        return UNPRICED
    minute = end // _MINUTE_NS
    if call.responses:
        return _price_each_response(call, minute, settings)
    cost = _price_response(call, call.name, call.usage, minute, settings)
    if cost.cacheable and call.cache_reported and not call.usage.cache_read_tokens:
        call.step.cache_saving = _saving_if_cached(call, call.usage, minute, settings)
    return cost


def _price_response(call: ParsedModelCall, model: str, usage: Usage, minute: int, settings: Settings) -> Cost:
    provider = call.provider
    if call.server_address:
        provider = provider_by_address(provider, model, call.server_address, call.server_port)
    return price_with(settings, usage, model, provider, call.service_tier, minute, call.request_model)


def _saving_if_cached(call: ParsedModelCall, usage: Usage, minute: int, settings: Settings) -> Decimal | None:
    tokens = usage.input_tokens or 0
    if tokens < MIN_CACHED_PROMPT_TOKENS:
        return None
    cached = Usage(input_tokens=tokens, output_tokens=0, cache_read_tokens=tokens, service_tier=usage.service_tier)
    return _price_response(call, call.name, cached, minute, settings).saved_usd


def _price_each_response(call: ParsedModelCall, minute: int, settings: Settings) -> Cost:
    """Their sum cannot be priced as one, since a rate may depend on the model, the tier and the size of the input."""
    costs = [_price_response(call, each.model or call.name, each.usage, minute, settings) for each in call.responses]
    priced = [cost for cost in costs if cost.usd is not None]
    if not priced:
        return costs[0]
    usd = Decimal(0)
    saved_usd = Decimal(0)
    for cost in priced:
        usd = EXACT.add(usd, cost.usd or 0)
        saved_usd = EXACT.add(saved_usd, cost.saved_usd or 0)
    least_certain = min(priced, key=lambda cost: cost.complete)
    complete = all(cost.complete for cost in costs)
    return replace(least_certain, usd=usd, saved_usd=saved_usd, complete=complete)
