"""What each kind of token in a call costs, in the units of `UnitRates`."""

from runvigil._pricing.rates import UnitRates
from runvigil._pricing.usage import Usage


def input_charge(rates: UnitRates, usage: Usage) -> tuple[int, int]:
    """What the input cost, and what reading from the cache saved."""
    cache_reads = usage.cache_read_tokens or 0
    cache_writes = usage.cache_write_tokens or 0
    fresh = (usage.input_tokens or 0) - cache_reads - cache_writes
    units = cache_writes * rates.cache_write
    saved = 0

    # Audio, images and video that have a rate of their own are priced first, and what is left is priced as text.
    if usage.input_audio_tokens or usage.input_image_tokens or usage.input_video_tokens:
        audio = (usage.input_audio_tokens, usage.cache_audio_tokens, rates.input_audio, rates.cache_audio)
        images = (usage.input_image_tokens, usage.cache_image_tokens, rates.input_image, rates.cache_image)
        video = (usage.input_video_tokens, 0, rates.input_video, None)
        for tokens, stated_cached, rate, cache_rate in (audio, images, video):
            if rate is None:
                continue
            if cache_rate is None:
                cache_rate = rates.cache_read
            # Whatever does not fit in the fresh input must have come from the cache, even if that was not stated.
            cached = max(stated_cached, tokens - fresh)
            cached = min(cached, tokens, cache_reads)
            uncached = min(tokens - cached, fresh)
            units += uncached * rate + cached * cache_rate
            saved += cached * (rate - cache_rate)
            fresh -= uncached
            cache_reads -= cached

    units += fresh * rates.input + cache_reads * rates.cache_read
    saved += cache_reads * (rates.input - rates.cache_read)
    return units, saved


def special_output_charge(rates: UnitRates, usage: Usage) -> tuple[int, int]:
    """What the output that has a rate of its own cost, and how many tokens are left to price as text."""
    units = 0
    remaining = usage.output_tokens or 0
    if not (usage.output_audio_tokens or usage.output_image_tokens or usage.reasoning_tokens):
        return units, remaining
    parts = (
        (usage.output_audio_tokens, rates.output_audio),
        (usage.output_image_tokens, rates.output_image),
        (usage.reasoning_tokens, rates.reasoning),
    )
    for tokens, rate in parts:
        if tokens and rate is not None:
            priced = min(tokens, remaining)
            units += priced * rate
            remaining -= priced
    return units, remaining
