from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from runvigil import Usage, price
from runvigil._config import Settings, load_settings
from runvigil._pricing.cost import price_with, unix_minute

AT = datetime(2026, 11, 16, 12, tzinfo=UTC)


def input_rate(model, provider=None, at=AT, **options):
    """Dollars a million input tokens, or None."""
    usage = Usage(input_tokens=1000, output_tokens=0)
    usd = price_with(load_settings(options), usage, model, provider, minute=unix_minute(at)).usd
    return None if usd is None else float(usd * 1000)


@pytest.mark.parametrize(
    ("provider", "model", "rate"),
    [
        (None, "openai/gpt-4o", 2.5),
        (None, "openai:GPT-4o", 2.5),
        ("openai", "gpt-4o-2024-05-13", 5),
        ("openai", "gpt-4o-2099-01-01", 2.5),
        ("openai", "ft:gpt-4o-mini-2024-07-18:acme::abc", 0.3),
        ("openai", "claude-sonnet-4-5", 3),
        ("langchain", "gpt-4o", 2.5),
        ("azure.ai.inference", "gpt-4o", 2.5),
        ("gcp.gen_ai", "models/gemini-2.5-flash", 0.3),
        ("gcp.vertex_ai", "projects/p/locations/us/publishers/google/models/gemini-2.5-pro", 1.25),
        ("gcp.vertex_ai", "claude-sonnet-4-5@20250929", 3),
        ("aws.bedrock", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3),
        ("anthropic", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        (None, "bedrock/converse/us.amazon.nova-pro-v1:0", 0.8),
        ("x_ai", "grok-4-0709", 3),
        ("mistral_ai", "mistral-small-2506", 0.1),
        ("openrouter", "anthropic/claude-sonnet-4.5", 3),
        (None, "groq/llama-3.3-70b-versatile", 0.59),
    ],
)
def test_dated_and_prefixed_names_find_their_rate(provider, model, rate):
    assert input_rate(model, provider) == rate


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        (None, "deepseek-r1:8b"),
        (None, "ollama/mistral-nemo"),
        ("vllm", "mistral-nemo"),
        ("openai", "gpt-oss-120b"),
        ("openai", "gpt-4o-my-deployment"),
        ("openai", "whisper-1"),
        ("aws.bedrock", "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc"),
    ],
)
def test_no_other_price_stands_in_for_an_unknown_one(provider, model):
    assert input_rate(model, provider) is None


def test_a_call_has_the_rate_of_its_time():
    before, after = datetime(2025, 5, 1, tzinfo=UTC), datetime(2025, 7, 1, tzinfo=UTC)
    assert (input_rate("o3", at=before), input_rate("o3", at=after)) == (10, 2)
    assert input_rate("o3", at=before.replace(tzinfo=None)) == 10


def test_the_most_particular_own_rate_wins():
    names = {"gpt-4o": 1, "gpt-4o-2024-05-13": 2, "azure/gpt-4o": 3}
    rates = {name: {"input": rate, "output": 0} for name, rate in names.items()}
    assert input_rate("gpt-4o-2024-08-06", "openai", rates=rates) == 1
    assert input_rate("gpt-4o-2024-05-13", "openai", rates=rates) == 2
    assert input_rate("gpt-4o-2024-08-06", "azure.ai.openai", rates=rates) == 3
    assert input_rate("gpt-4o-mini", "openai", rates=rates) == 0.15


def test_an_own_rate_for_one_host_leaves_another_alone():
    assert input_rate("gpt-4o", "openai", rates={"azure/gpt-4o": {"input": 9, "output": 9}}) == 2.5


@pytest.mark.parametrize(("tokens", "usd"), [(200_000, "0.25"), (200_001, "0.5000025")])
def test_a_long_context_rate_starts_above_its_threshold(tokens, usd):
    assert price(Usage(input_tokens=tokens, output_tokens=0), model="gemini-2.5-pro", at=AT).usd == Decimal(usd)


@pytest.mark.parametrize("host", ["openai", "azure", "anthropic", "google", "aws", "deepseek", "x-ai", "mistral"])
def test_every_listed_model_costs_what_genai_prices_works_out(host):
    provider = next(provider for provider in get_snapshot().providers if provider.id == host)
    parts = {"cache_read_tokens": 300, "cache_write_tokens": 200, "cache_write_1h_tokens": 50, "cache_audio_tokens": 0}
    parts |= {"output_tokens": 100, "input_audio_tokens": 20, "output_audio_tokens": 10}
    theirs = {name.replace("cache_audio", "cache_audio_read"): tokens for name, tokens in parts.items()}
    models = [model for model in provider.models if provider.find_model(model.id) is model]
    minute = unix_minute(AT)
    priced = 0
    for model in models:
        for tokens, tier in ((1000, None), (300_000, None), (1000, "batch")):
            ours = price_with(Settings(), Usage(input_tokens=tokens, **parts), model.id, host, tier, minute).usd
            if ours is not None:
                usage, context = genai_prices.Usage(input_tokens=tokens, **theirs), tier and {"processing": tier}
                worked = model.calc_price(usage, provider, genai_request_timestamp=AT, price_context=context)
                assert ours == worked.total_price, (model.id, tokens, tier)
                priced += 1
    assert priced > 3 * len(models) / 2


def test_the_two_readings_of_an_hour_that_the_clocks_repeat_are_priced_an_hour_apart():
    first = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    assert unix_minute(first.replace(fold=1)) - unix_minute(first) == 60
