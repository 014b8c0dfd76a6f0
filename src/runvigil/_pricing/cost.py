"""The price of one model call: which source of rates applies, and what the usage costs at those rates."""

import functools
import time
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

import msgspec

from runvigil._config import Settings, UserPrice, current_settings
from runvigil._guard import report_fault, warn_once
from runvigil._pricing.charges import exact_divide
from runvigil._pricing.model_names import LOCAL, MAX_NAME_CHARS, billed_model, known_provider, split_prefix
from runvigil._pricing.rates import UNITS_PER_USD, PriceSchedule, UnitRates, find_user_price, user_rates
from runvigil._pricing.token_charges import input_charge, special_output_charge
from runvigil._pricing.usage import Usage
from runvigil._text import printable

# The default flat rates, in dollars a million tokens.
_DEFAULT_INPUT_PRICE = Decimal(3)
_DEFAULT_OUTPUT_PRICE = Decimal(15)
_DEFAULT_CACHED_PRICE = Decimal("0.3")

_DECIMAL_UNITS_PER_USD = Decimal(UNITS_PER_USD)
_ZERO = Decimal(0)
_MIN_IMAGE_TOKENS = 196  # the smallest image that any model draws


class Cost(msgspec.Struct, frozen=True):
    """What a model call, or a run, cost.

    Attributes:
        usd: Dollars. None means that the price is not known, which is not the same as free.
        saved_usd: Dollars saved by reading from the prompt cache, or None if that is not known.
        source: Where the rates came from: "user" (your own), "provider" (the charge that the response stated), "table"
            (genai-prices), "flat" (your flat rates) or "assumed" (the default flat rates). None if there were none.
        complete: False if the call is unpriced, a rate was assumed, or a part of the call has no rate.
        cacheable: Whether the model charges less for cache reads than for other input. False on a run's total.
        reason: Why one call's cost is incomplete, where the other fields do not show it: "inconsistent" (the parts of
            a count exceed it), "reseller" (the table lacks this seller's price) or "local" (it ran on your own server).
    """

    usd: Decimal | None
    saved_usd: Decimal | None
    source: str | None
    complete: bool
    cacheable: bool = False
    reason: Literal["inconsistent", "reseller", "local"] | None = None


UNPRICED = Cost(usd=None, saved_usd=None, source=None, complete=False)
_UNPRICED_LOCAL = msgspec.structs.replace(UNPRICED, reason="local")


def price(
    usage: Usage,
    *,
    model: str | None = None,
    provider: str | None = None,
    service_tier: str | None = None,
    at: datetime | None = None,
) -> Cost:
    """Price one model call, without recording it.

    The first of these that applies is used: your own rates for the model, the charge that the provider stated, the
    genai-prices table, and the flat rates. The first use of the table loads it, which takes about 0.2 s.

    Args:
        usage: What the call used, from `Usage.parse` or built by hand.
        model: The model that answered. Without it, the flat rates apply.
        provider: Who served the call, such as "openai", "bedrock" or "ollama". Without it, the model's maker is
            assumed, and a model with open weights has no price.
        service_tier: The tier that was asked for, such as "flex". A tier that the usage names wins, except over
            "batch".
        at: When the call was made, since rates change. The default is now. A time with no zone is UTC.

    Returns:
        The cost. Its `usd` is None if the usage is unknown, or if the model has no known price, which is also logged
        once as a warning.

    Raises:
        TypeError: `at` is not a `datetime`.
        SettingsError: runvigil is not installed yet, and a setting in the environment or `runvigil.toml` is wrong.
    """
    if at is not None and not isinstance(at, datetime):
        raise TypeError(f"at must be a datetime, got {type(at).__name__}")
    minute = None if at is None else unix_minute(at)
    return price_with(current_settings(), Usage.parse(usage, provider), model, provider, service_tier, minute)


def price_with(
    settings: Settings,
    usage: Usage,
    model: str | None,
    provider: str | None,
    service_tier: str | None = None,
    minute: int | None = None,
    request_model: str | None = None,
) -> Cost:
    """Like `price`, with the given settings and a usage that has been checked. It may log, so hold no lock.

    `model` is the model that answered, where that is known, and `request_model` the one that was asked for.
    `minute` is the time of the call, as `unix_minute` gives it. The default is now.
    """
    if usage.input_tokens is None or usage.output_tokens is None:
        return UNPRICED
    if minute is None:
        minute = int(time.time() // 60)
    model = _clean_name(model)
    provider = _clean_name(provider)
    request_model = _clean_name(request_model)
    if request_model:
        model = billed_model(request_model, model)

    if settings.rates:
        user_price = _user_price(settings, usage, model, request_model, provider, minute)
        if user_price:
            rates = _with_search_fees(user_rates(user_price), usage, model, provider, minute)
            return _cost_at(rates, usage, "user", complete=True)

    table_cost = None
    if model:
        schedule = _schedule(usage, model, provider, service_tier, minute)
        if schedule:
            table_cost = _cost_at(schedule.rates_for(usage.input_tokens), usage, "table", schedule.complete)
            if schedule.is_another_hosts:
                table_cost = msgspec.structs.replace(table_cost, complete=False, reason="reseller")
    if usage.reported_usd is not None:
        return _reported_cost(usage, table_cost)
    cost = table_cost or _flat_cost(settings, usage, model)
    if cost is UNPRICED and _is_local(usage, model, provider):
        return _UNPRICED_LOCAL
    return cost


def provider_by_address(named_provider: str | None, model: str, address: str, port: int | None) -> str | None:
    """The provider to price a call by, given the server that it went to. It may log, so hold no lock."""
    try:
        return _address_lookup()(named_provider or "", model, address, port)
    except Exception:
        report_fault("the price table")
        return named_provider


# Importing either of these loads the table. An import statement is too slow to run for each call.
@functools.cache
def _address_lookup() -> Callable[[str, str, str, int | None], str]:
    from runvigil._pricing.addresses import serving_provider

    return serving_provider


@functools.cache
def _schedule_lookup() -> Callable[[str, str, str, str | None, int], PriceSchedule | None]:
    from runvigil._pricing.listed_prices import listed_schedule

    return listed_schedule


def _is_local(usage: Usage, model: str, provider: str) -> bool:
    prefix, _ = split_prefix(model)
    return LOCAL in (usage.region, known_provider(provider), known_provider(prefix))


def _clean_name(value: object) -> str:
    if not isinstance(value, str):
        return ""
    return value[:MAX_NAME_CHARS].strip()


def _user_price(
    settings: Settings, usage: Usage, model: str, request_model: str, provider: str, minute: int
) -> UserPrice | None:
    """The user's price for the model that answered, or else for the deployment that was asked."""
    if model:
        model_price = find_user_price(settings.rates, model, provider)
        if model_price:
            return model_price
    if not request_model:
        return None
    requested_price = find_user_price(settings.rates, request_model, provider)
    # A price for a deployment, such as `prod-chat`, covers whichever model answers. But if the table knows the name, it
    # is a real model, and its price does not cover a fallback model that answered in its place.
    if requested_price and _schedule(usage, request_model, provider, None, minute):
        return None
    return requested_price


def _with_search_fees(rates: UnitRates, usage: Usage, model: str, provider: str, minute: int) -> UnitRates:
    """The user's rates cover only tokens, so fees for searches come from the table."""
    if not usage.web_searches and not usage.file_searches:
        return rates
    schedule = _schedule(usage, model, provider, None, minute)
    if schedule is None:
        return rates
    fees = schedule.rates_for(0)
    return msgspec.structs.replace(
        rates, web_search=fees.web_search, web_search_once=fees.web_search_once, file_search=fees.file_search
    )


def _schedule(usage: Usage, model: str, provider: str, requested_tier: str | None, minute: int) -> PriceSchedule | None:
    """The table's rates for this call."""
    if usage.region == LOCAL or known_provider(provider) == LOCAL:
        return None
    tier = "" if requested_tier is None else _clean_name(requested_tier).lower()
    # The response knows best which tier served it, except that one from a batch says "default" like any other.
    if usage.service_tier and tier != "batch":
        tier = usage.service_tier
    try:
        return _schedule_lookup()(model, provider, tier, usage.region, minute)
    except Exception:
        report_fault("the price table")
        return None


def unix_minute(at: datetime) -> int:
    """Rates are looked up by the minute. A time with no zone is UTC."""
    if at.tzinfo is None:
        at = at.replace(tzinfo=UTC)
    return int(at.timestamp() // 60)


def _reported_cost(usage: Usage, table_cost: Cost | None) -> Cost:
    """The provider's own charge. It does not say what the cache saved, so that comes from the table."""
    if table_cost:
        return Cost(usage.reported_usd, table_cost.saved_usd, "provider", complete=True, cacheable=table_cost.cacheable)
    saved_usd = None if usage.cache_read_tokens else _ZERO
    return Cost(usage.reported_usd, saved_usd, "provider", complete=True)


def _flat_cost(settings: Settings, usage: Usage, model: str) -> Cost:
    """The cost at the flat rates. The defaults are only for a call that names no model."""
    input_price = settings.input_price_per_m
    output_price = settings.output_price_per_m
    cached_price = settings.cached_input_price_per_m
    source = "flat"
    if input_price is None and output_price is None:
        if model:
            _warn_unpriced(model)
            return UNPRICED
        source = "assumed"

    complete = input_price is not None and output_price is not None
    if input_price is None:
        input_price = _DEFAULT_INPUT_PRICE
    if output_price is None:
        output_price = _DEFAULT_OUTPUT_PRICE
    if cached_price is None:
        cached_price = min(_DEFAULT_CACHED_PRICE, input_price)
        if usage.cache_read_tokens:
            complete = False
    rates = user_rates(UserPrice(input_price, output_price, cached_price))
    return _cost_at(rates, usage, source, complete)


def _warn_unpriced(model: str) -> None:
    name = printable(model)
    warn_once(
        ("unpriced", model),
        'runvigil: no price is known for the model "%s", so its cost is left out. Give its dollars a million '
        'tokens under [rates] in runvigil.toml, 0 for a local model: "%s" = { input = 0.5, output = 1.5 }',
        name,
        name,
    )


def _cost_at(rates: UnitRates, usage: Usage, source: str, complete: bool) -> Cost:
    """Multiply usage by rates. A part that has no rate is left out, and makes the cost incomplete."""
    input_units, saved_units = input_charge(rates, usage)
    output_units, text_tokens = special_output_charge(rates, usage)
    units = rates.request + input_units + output_units

    if rates.cache_write_1h is not None:  # these were counted among the cache writes, so add only the difference
        units += usage.cache_write_1h_tokens * (rates.cache_write_1h - rates.cache_write)
    elif usage.cache_write_1h_tokens:
        complete = False

    web_searches = usage.web_searches
    if rates.web_search_once:
        web_searches = min(web_searches, 1)
    parts = ((text_tokens, rates.output), (web_searches, rates.web_search), (usage.file_searches, rates.file_search))
    for quantity, rate in parts:
        if not quantity:
            continue
        if rate is None:
            complete = False
        else:
            units += quantity * rate

    # Output that is long enough to hold an image may be one, at many times the rate of text.
    may_hide_images = rates.output_image is not None and not usage.output_image_tokens
    if may_hide_images and text_tokens - (usage.reasoning_tokens or 0) >= _MIN_IMAGE_TOKENS:
        complete = False

    saved_usd = _ZERO
    if saved_units:
        saved_usd = exact_divide(saved_units, _DECIMAL_UNITS_PER_USD)
    usd = exact_divide(units, _DECIMAL_UNITS_PER_USD)
    cacheable = rates.cache_read < rates.input
    cost = Cost(usd, saved_usd, source, complete and not usage.unpriced_extras, cacheable)
    if usage.inconsistent:
        return msgspec.structs.replace(cost, complete=False, reason="inconsistent")
    return cost
