"""The many spellings of one provider, and of one model."""

import functools
import re

from runvigil._patterns import lazy_pattern

LOCAL = "local"  # the provider, and the region, of a model on the user's own server
VERTEX = "gcp.vertex_ai"
REGIONAL_VERTEX = "gcp.vertex_ai.regional"  # at any endpoint but the global one
UNLISTED_HOST = "unlisted"  # the provider of a model at an address that the table does not know
MAX_NAME_CHARS = 512

# Each provider's id in the genai-prices table, and a pattern for its names. The first match wins, so a host comes
# before the makers that it hosts: `azure.ai.openai` is Azure.
_PROVIDER_PATTERNS = {
    LOCAL: r"ollama|vllm|lm.?studio|llama.?cpp|llamafile|sglang|mlx|^local|transformers",
    "azure": r"azure|^az\.ai|foundry",
    "aws": r"bedrock|^aws|^amazon",
    "openrouter": r"open.?router",
    "google": r"google|gemini|vertex|^gcp",
    "anthropic": r"anthropic",
    "deepseek": r"deep.?seek(?!-ai)",
    "x-ai": r"^(chat)?x.?ai(?![a-z])",
    "mistral": r"mistral",
    "groq": r"groq",
    "together": r"together",
    "fireworks": r"fireworks",
    "perplexity": r"perplexity",
    "cursor": r"^cursor$",
    "openai": r"open.?ai",
}
# These serve models that others sell too, at prices of their own.
_THIRD_PARTY_HOSTS = (LOCAL, "azure", "groq", "together", "fireworks")
# Sellers that the table lacks, as prefixes of a model's name. Any other unknown prefix may be the model's publisher.
_RESELLER_PREFIX = lazy_pattern(
    r"deepinfra|sambanova|nebius|hyperbolic|nvidia_nim|replicate|watsonx|siliconflow|dashscope|volcengine|lambda_ai"
    r"|huggingface|sagemaker|snowflake|oci|nscale|featherless_ai|friendliai|anyscale|scaleway|chutes|poe|aiml|wandb"
)
_VERTEX_NAME = lazy_pattern(r"vertex(?!\.agent)|^projects/")  # `gcp.vertex.agent` is ADK, whichever API it calls
_DATE_SUFFIX = lazy_pattern(
    r"""
    [-@](
        20\d\d-?\d\d-?\d\d    # 2024-08-06 or 20240806
      | [01]\d[0-3]\d         # month and day: 0613
      | 2[3-9][01]\d          # year and month: 2411
      | 00\d                  # Google's revision: 002
      | latest
    )$
    """,
    re.VERBOSE,
)
_BEDROCK_ID = lazy_pattern(
    r"(?:[a-z-]{2,6}\.)?"  # the inference profile: us, eu, global, us-gov
    r"(?:ai21|amazon|anthropic|cohere|deepseek|google|meta|mistral|moonshotai|nvidia|openai|qwen|writer|xai|zai)"
    r"\.(?P<model>.+?)(?:-v\d)?(?::\d+)?"
)
# `openai:gpt-4o` has a prefix and a model's name. `mistral:7b` and `mistral:instruct` have a name and a tag.
_COLON_PREFIX = lazy_pattern(r"[a-z_-]+:[a-z].*[\d-]")


@functools.lru_cache(maxsize=256)
def known_provider(name: str) -> str | None:
    """The table's id for a provider's name, however it is spelled; None if it is not one that we know."""
    lowered = name.lower()
    for provider, pattern in _PROVIDER_PATTERNS.items():
        if re.search(pattern, lowered):
            return provider
    return None


def is_reseller(prefix: str) -> bool:
    return _RESELLER_PREFIX.fullmatch(prefix) is not None


def is_vertex(provider: str, model: str) -> bool:
    """Whether either name says that the call went to Vertex, and not to the Gemini API."""
    return any(_VERTEX_NAME.search(name.lower()) for name in (provider, model))


def split_prefix(model: str) -> tuple[str, str]:
    """Split `openai/gpt-4o` or `openai:gpt-4o` into the prefix and the rest. The prefix is empty if there is none."""
    prefix, colon, rest = model.partition(":")
    if colon and _COLON_PREFIX.match(model) and known_provider(prefix):
        return prefix, rest
    prefix, slash, rest = model.partition("/")
    if slash:
        return prefix, rest
    return "", model


def undated(model: str) -> str:
    return _DATE_SUFFIX.sub("", model)


def is_bedrock_id(model: str) -> bool:
    return model.startswith("arn:aws") or bool(_BEDROCK_ID.fullmatch(model))


@functools.lru_cache(maxsize=1024)
def billed_model(requested: str, answered: str) -> str:
    """The name to price a call by: the one that answered, unless only the request says where that model ran."""
    if not requested or not answered or requested == answered or not same_model(requested, answered):
        return answered or requested
    requested_prefix, rest = split_prefix(requested.lower())
    if is_bedrock_id(_last_segment(rest)):  # a `global.` profile is cheaper than a regional one
        return requested
    if is_vertex("", requested):
        return f"vertex_ai/{answered}"
    if is_reseller(requested_prefix):
        return f"{requested_prefix}/{answered}"
    answered_prefix, _ = split_prefix(answered)
    if known_provider(requested_prefix) in _THIRD_PARTY_HOSTS and not answered_prefix:
        return f"{requested_prefix}/{answered}"
    return answered


def same_model(a: str, b: str) -> bool:
    """Whether two names mean one model. A name with no date matches any date, but two dates are two models."""
    if a == b:
        return True
    if max(len(a), len(b)) > MAX_NAME_CHARS:
        return False
    stem_a, date_a = _stem_and_date(a)
    stem_b, date_b = _stem_and_date(b)
    return stem_a == stem_b and (date_a == date_b or not date_a or not date_b)


@functools.lru_cache(maxsize=1024)
def _stem_and_date(model: str) -> tuple[str, str]:
    """`anthropic/claude-3.5-haiku-2024-10-22` gives `claude-3-5-haiku` and `20241022`. The date may be empty."""
    _, name = split_prefix(model.strip().lower())
    name = _last_segment(name).removesuffix(":latest")
    bedrock_id = _BEDROCK_ID.fullmatch(name)
    if bedrock_id:
        name = bedrock_id["model"]
    stem = undated(name).replace(".", "-")
    suffix = _DATE_SUFFIX.search(name)
    if suffix is None or suffix[1] == "latest":
        return stem, ""
    return stem, suffix[1].replace("-", "")


def _last_segment(model: str) -> str:
    return model.rpartition("/")[2]
