"""Reading usage from a provider's response, and pricing it."""

from runvigil._patterns import preload_patterns


def preload_price_table() -> None:
    """Do the slow work that the first priced call would otherwise do: load genai-prices and compile its patterns.

    It takes about 0.2 s, so call it from a background thread. Pricing works without it.
    """
    from runvigil._pricing.addresses import serving_provider
    from runvigil._pricing.catalog import compile_patterns
    from runvigil._pricing.listed_prices import listed_schedule

    compile_patterns()
    serving_provider("", "unlisted", "unlisted", None)
    listed_schedule("gpt-4o", "openai", tier="", region=None, minute=0)
    preload_patterns()
