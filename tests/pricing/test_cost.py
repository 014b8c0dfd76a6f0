import decimal
import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from runvigil import Cost, Usage, price
from runvigil._config import load_settings
from runvigil._pricing.cost import price_with, unix_minute

AT = datetime(2026, 11, 16, 12, tzinfo=UTC)
# Model-written, from published rates; "why" shows the working.
WORKED = (Path(__file__).parents[1] / "fixtures" / "worked-costs.jsonl").read_text().splitlines()
FLAT = {"input_price_per_m": 1, "output_price_per_m": 2, "cached_input_price_per_m": "0.5"}


def used(**more):
    return Usage(input_tokens=1000, output_tokens=100, **more)


def priced(usage, model, provider=None, tier=None, asked=None, **options):
    cost = price_with(load_settings(options), usage, model, provider, tier, unix_minute(AT), asked)
    return None if cost.usd is None else float(cost.usd), cost.source, cost.complete


@pytest.mark.parametrize("case", [json.loads(line) for line in WORKED], ids=lambda case: case["id"])
def test_a_raw_usage_costs_its_worked_figure(case):
    usage = Usage.parse(case["usage"], provider=case["provider"])
    call = {name: case.get(name) for name in ("model", "provider", "service_tier")}
    counts = dict(case["expect"])
    usd = counts.pop("cost_usd")
    assert {name: getattr(usage, name) for name in counts} == counts
    assert price(usage, **call, at=datetime.fromisoformat(case["at"])).usd == (usd and Decimal(usd))


def test_rates_go_own_then_reported_then_table_then_flat():
    reported, own = used(reported_usd=Decimal("0.5")), {"gpt-4o": {"input": 7, "output": 0}}
    assert priced(reported, "gpt-4o", rates=own, **FLAT) == (0.007, "user", True)
    assert priced(reported, "gpt-4o", **FLAT) == (0.5, "provider", True)
    assert priced(reported, "acme", **FLAT) == (0.5, "provider", True)
    assert priced(used(), "gpt-4o", **FLAT) == (0.0035, "table", True)
    assert priced(used(), "acme", **FLAT) == (0.0012, "flat", True)


def test_usage_that_names_no_model_has_assumed_rates():
    cost = price(Usage(input_tokens=78, output_tokens=18, cache_read_tokens=30))
    assert cost == Cost(Decimal("0.000423"), Decimal("0.000081"), "assumed", complete=False, cacheable=True)


def test_flat_rates_are_incomplete_while_a_default_is_in_use():
    assert priced(used(), "acme", input_price_per_m=1) == (0.0025, "flat", False)
    given = {"input_price_per_m": 1, "output_price_per_m": 2}
    assert priced(used(), None, **given) == (0.0012, "flat", True)
    assert priced(used(cache_read_tokens=1000), None, **given) == (0.0005, "flat", False)


def test_an_unknown_model_is_unpriced_with_one_warning_that_has_the_mend(caplog):
    assert priced(used(), "acme\x1b[2J") == priced(used(), "acme\x1b[2J") == (None, None, False)
    [warning] = caplog.messages
    assert '"acme\\x1b[2J"' in warning
    assert "[rates] in runvigil.toml" in warning


def test_unknown_usage_is_unpriced_whatever_the_rates():
    assert priced(Usage.parse(None), "gpt-4o", **FLAT) == (None, None, False)


def test_a_local_model_at_rate_zero_in_the_file_is_free_and_complete():
    Path("runvigil.toml").write_text('[rates]\n"llama3.2:3b" = { input = 0, output = 0 }\n')
    cost = price({"prompt_eval_count": 9, "eval_count": 9}, model="llama3.2:3b", provider="ollama")
    assert (cost.usd, cost.source, cost.complete) == (0, "user", True)


@pytest.mark.parametrize(
    ("cache_rates", "usd"),
    [
        ({}, 0.01),
        ({"cache_read": 1, "cache_write": 20}, 0.0076),
        ({"cache_read": 1, "cache_write": 20, "cache_write_1h": 30}, 0.0096),
    ],
)
def test_an_own_cache_rate_left_out_is_the_nearest_given(cache_rates, usd):
    usage = used(cache_read_tokens=600, cache_write_tokens=300, cache_write_1h_tokens=200)
    assert priced(usage, "acme", rates={"acme": {"input": 10, "output": 0, **cache_rates}}) == (usd, "user", True)


def test_own_rates_keep_the_listed_search_fee():
    rates = {name: {"input": 1, "output": 0} for name in ("claude-sonnet-4-5", "acme")}
    assert priced(used(web_searches=2), "claude-sonnet-4-5", rates=rates) == (0.021, "user", True)
    assert priced(used(web_searches=2), "acme", rates=rates) == (0.001, "user", False)


def test_a_call_is_priced_as_the_model_that_answered():
    assert priced(used(), "gpt-4o-2024-08-06", "azure.ai.openai", asked="prod-chat") == (0.0035, "table", True)
    assert priced(used(), None, asked="gpt-4o") == (0.0035, "table", True)
    assert priced(used(), "acme", asked="gpt-4o") == (None, None, False)


def test_a_bedrock_profile_is_known_from_the_request_alone():
    profile = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
    assert priced(used(), "claude-sonnet-4-5-20250929", "aws.bedrock", asked=profile) == (0.0045, "table", True)


def test_an_own_rate_for_the_name_asked_for_applies_to_a_deployment_but_not_to_a_fallback():
    rates = {name: {"input": 7, "output": 0} for name in ("prod-chat", "gpt-5")}
    assert priced(used(), "gpt-4o", asked="prod-chat", rates=rates) == (0.007, "user", True)
    assert priced(used(), "gpt-4o", asked="gpt-5", rates=rates) == (0.0035, "table", True)


def test_the_tier_served_wins_over_the_tier_asked_for():
    assert priced(used(), "gpt-4.1", tier="priority") == (0.0049, "table", True)
    assert priced(used(service_tier="default"), "gpt-4.1", tier="priority") == (0.0028, "table", True)


def test_a_batch_is_half_price_though_its_response_says_default():
    assert priced(used(service_tier="default"), "gpt-4.1", tier="batch") == (0.0014, "table", True)


def test_a_tier_that_the_host_does_not_list_is_incomplete():
    assert priced(used(service_tier="scale"), "gpt-4.1") == (0.0028, "table", False)
    assert priced(used(), "gpt-5", "azure", tier="batch")[1:] == ("table", False)


def test_an_extra_with_no_rate_leaves_a_lower_bound():
    assert priced(used(unpriced_extras=True), "gpt-4o") == (0.0035, "table", False)
    assert priced(used(cache_write_tokens=10, cache_write_1h_tokens=10), "gpt-4o") == (0.0035, "table", False)


def test_gemini_2_bills_one_search_fee_a_call():
    assert priced(used(web_searches=3), "gemini-2.5-flash") == (0.03555, "table", True)


def test_the_us_premium_is_on_tokens_and_not_on_searches():
    assert priced(used(region="us", web_searches=1), "claude-sonnet-4-6") == (0.01495, "table", True)


def test_the_saving_is_cache_reads_times_the_difference_in_rate():
    for reported in (None, Decimal(1)):
        usage = used(cache_read_tokens=800, reported_usd=reported)
        assert price(usage, model="gpt-4o", at=AT).saved_usd == Decimal("0.001")
    assert price(usage, model="acme").saved_usd is None


def test_cached_audio_has_its_own_rate():
    usage = Usage(
        input_tokens=1000, output_tokens=0, input_audio_tokens=900, cache_read_tokens=600, cache_audio_tokens=500
    )
    cost = price(usage, model="gemini-2.5-flash", at=AT)
    assert cost.usd == (400 * 1 + 500 * Decimal("0.1") + 100 * Decimal("0.03")) / 10**6
    assert cost.saved_usd == (500 * Decimal("0.9") + 100 * Decimal("0.27")) / 10**6


def test_the_applications_decimal_context_changes_nothing():
    with decimal.localcontext(prec=2, traps=[decimal.Inexact]):
        cost = price(Usage(input_tokens=123_457, output_tokens=1), model="gpt-4o-mini", at=AT.replace(minute=7))
    assert cost.usd == Decimal("0.01851915")


def test_a_time_that_is_no_datetime_is_refused():
    with pytest.raises(TypeError, match="at must be a datetime, got str"):
        price(used(), model="gpt-4o", at="2026-11-16")


def test_the_price_table_loads_only_when_a_call_needs_it():
    program = """
import sys, runvigil
usage = runvigil.Usage(input_tokens=1, output_tokens=1)
runvigil.price(usage)
print("genai_prices" in sys.modules)
runvigil.price(usage, model="gpt-4o")
print("genai_prices" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
