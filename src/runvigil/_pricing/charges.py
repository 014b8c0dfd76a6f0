"""What a response says of its price besides token counts: the tier, the region, built-in tools, a stated charge.

Each reader returns the fields of `Usage` that it found, by name.
"""

from decimal import Context, Decimal

from runvigil._pricing.counts import UsageFields
from runvigil._pricing.fields import Fields, fields_of, fields_of_each, first_present, lower_name
from runvigil._pricing.model_names import LOCAL

# For arithmetic on dollars. The application may have set the current context to any precision.
EXACT = Context(prec=60)
# Looking up a method of a context takes as long as the sum, so the code that every call runs uses these.
exact_add = EXACT.add
exact_divide = EXACT.divide

_UNPRICED_TOOLS = ("code_interpreter_call", "image_generation_call")
_XAI_TICKS_PER_USD = 10**10
_MAX_AMOUNT = 10**15


def charges_outside_usage(response: Fields) -> UsageFields:
    """What a response bills for outside its usage object."""
    found = tier_and_region(response)
    metadata = response.get("response_metadata")
    if metadata:
        found |= _hosted_tools(response.get("content"))
        found |= _langchain_charges(fields_of(metadata))

    output = response.get("output")
    if output:
        found |= _hosted_tools(output)
        found |= _openai_billed_searches(response)
    else:
        candidates = response.get("candidates")
        if candidates:
            searches = sum(map(_google_searches, fields_of_each(candidates)))
            if searches:
                found["web_searches"] = searches

    # Anthropic bills a container by the hour. Gemini's SDK, when it calls functions itself, keeps the usage of only
    # the last round.
    if response.get("container") or response.get("automatic_function_calling_history"):
        found["unpriced_extras"] = True
    return found


def _hosted_tools(items: object) -> UsageFields:
    """Count the tools that the provider ran, from the items of a response."""
    found: UsageFields = {}
    for item in fields_of_each(items):
        kind = item.get("type")
        if kind == "message" or item.get("status") == "failed":
            continue
        if kind in ("server_tool_use", "server_tool_call"):  # Anthropic's block, and LangChain's for any provider
            kind = f"{item.get('name')}_call"
        if kind == "web_search_call" and _is_search(item):
            found["web_searches"] = found.get("web_searches", 0) + 1
        elif kind == "file_search_call":
            found["file_searches"] = found.get("file_searches", 0) + 1
        elif kind in _UNPRICED_TOOLS or fields_of(item.get("environment")).get("container_id"):
            found["unpriced_extras"] = True
    return found


def _is_search(web_search_call: Fields) -> bool:
    """The web search tool also opens pages, which is not billed as a search."""
    action = fields_of(web_search_call.get("action") or web_search_call.get("args"))
    return action.get("type") in ("search", None)


def _openai_billed_searches(response: Fields) -> UsageFields:
    """OpenAI's own count, which is better than ours: it leaves out the searches that were not billed."""
    tool_usage = response.get("tool_usage")
    if not tool_usage:
        return {}
    web_search = fields_of(fields_of(tool_usage).get("web_search"))
    searches = as_amount(web_search.get("num_requests"))
    if searches is None:
        return {}
    return {"web_searches": int(searches)}


def _google_searches(candidate: Fields) -> int:
    grounding = fields_of(candidate.get("grounding_metadata"))
    return len(grounding.get("web_search_queries") or ())


def _langchain_charges(metadata: Fields) -> UsageFields:
    """LangChain's own usage has only tokens. The provider's usage object is in the message's metadata."""
    provider_usage = fields_of(first_present(metadata, "token_usage", "usage"))
    found = tier_and_region(metadata) | tier_and_region(provider_usage)
    found |= reported_charge(metadata) | reported_charge(provider_usage)
    if metadata.get("model_provider") == "ollama":
        found["region"] = LOCAL
    server_tools = fields_of(provider_usage.get("server_tool_use"))
    searches = as_amount(server_tools.get("web_search_requests")) or _google_searches(metadata)
    if searches:
        found["web_searches"] = int(searches)
    return found


def tier_and_region(source: Fields) -> UsageFields:
    """The tier and the region that served the call, where they are named."""
    found = {}
    tier = source.get("service_tier") or source.get("traffic_type")
    if source.get("speed") == "fast":
        found["service_tier"] = "fast"
    elif tier:
        if isinstance(tier, dict):  # Bedrock's is {"type": "flex"}
            tier = tier.get("type")
        name = lower_name(tier)
        if name and not name.endswith("unspecified"):
            found["service_tier"] = name.removeprefix("on_demand_")

    geography = source.get("inference_geo")
    if geography:
        region = lower_name(geography)
        if region not in ("", "not_available"):
            found["region"] = region
    return found


def reported_charge(usage: Fields) -> UsageFields:
    """The dollars that the provider says it charged."""
    if usage.get("cost") is None and not usage.get("cost_in_usd_ticks"):
        return {}
    dollars = _reported_dollars(usage)
    if dollars is None:
        return {}
    return {"reported_usd": dollars}


def _reported_dollars(usage: Fields) -> Decimal | None:
    ticks = as_amount(usage.get("cost_in_usd_ticks"))
    if ticks:
        return EXACT.divide(ticks, _XAI_TICKS_PER_USD)
    cost = usage.get("cost")
    dollars = as_amount(cost)
    if dollars is None:  # Perplexity's is an object
        return as_amount(fields_of(cost).get("total_cost"))
    if usage.get("is_byok") is not True:
        return dollars
    # With the user's own provider key, OpenRouter charges only its fee, and the provider charges the rest.
    upstream = as_amount(fields_of(usage.get("cost_details")).get("upstream_inference_cost"))
    if upstream is None:
        return None
    return EXACT.add(dollars, upstream)


def as_amount(value: object) -> Decimal | None:
    """A number that could be a charge, exactly as it was written; None for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(str(value))
    if number.is_finite() and 0 <= number < _MAX_AMOUNT:
        return number
    return None
