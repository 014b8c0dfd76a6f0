"""Which requests ask a model for something that is billed. A new endpoint is one row of `_ENDPOINTS`."""

import functools
import re
from dataclasses import dataclass
from urllib.parse import unquote

from runvigil._meter import formats
from runvigil._meter.formats import ApiFormat
from runvigil._meter.request_body import summarize
from runvigil._pricing.model_names import VERTEX


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The target of a POST request. For `/v1/chat/completions`, the prefix is `/chat/` and the word is `completions`.

    Attributes:
        prefix: a pattern for the end of what comes before the path's last word. Its group `model` names the model.
        words: what the last word may be. It follows a "/" or a ":".
        api: the format of the reply.
        needs_model: other services use such paths too, so the request is a model's only if it names one.
        operation: the call's `gen_ai.operation.name`.
    """

    prefix: str
    words: tuple[str, ...]
    api: ApiFormat
    needs_model: bool = False
    operation: str = "chat"


_AZURE = r"/deployments/(?P<model>[^/]+)"
_BEDROCK = r"/model/(?P<model>.+)/"
_GOOGLE = r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+):"
_VERTEX = r"/publishers/[^/]+/models/(?P<model>(?!count-tokens)[^/:]+):"

# The first row that matches decides.
_ENDPOINTS = (
    Endpoint(rf"(?:{_AZURE})?/chat/", ("completions",), formats.OPENAI),
    Endpoint(rf"(?:{_AZURE})?/", ("completions",), formats.OPENAI, needs_model=True, operation="text_completion"),
    Endpoint(r"/api/", ("embed", "embeddings"), formats.OLLAMA, needs_model=True, operation="embeddings"),
    Endpoint(rf"(?:{_AZURE})?/", ("embeddings",), formats.OPENAI, needs_model=True, operation="embeddings"),
    Endpoint(r"/", ("responses",), formats.OPENAI, needs_model=True),
    Endpoint(r"/responses/", ("compact",), formats.OPENAI),
    Endpoint(rf"(?:{_AZURE}|/v1)/images/", ("generations", "edits", "variations"), formats.OPENAI),
    Endpoint(rf"(?:{_AZURE}|/v1)/audio/", ("transcriptions", "translations", "speech"), formats.OPENAI),
    Endpoint(r"/v1/", ("messages",), formats.ANTHROPIC, needs_model=True),
    Endpoint(_GOOGLE, ("generateContent", "streamGenerateContent"), formats.GEMINI, operation="generate_content"),
    Endpoint(_GOOGLE, ("embedContent", "batchEmbedContents"), formats.GEMINI, operation="embeddings"),
    Endpoint(r"/v1\w*/", ("interactions",), formats.GEMINI, needs_model=True),
    Endpoint(_VERTEX, ("rawPredict", "streamRawPredict"), formats.ANTHROPIC),
    Endpoint(_VERTEX, ("predict",), formats.VERTEX_PREDICT),
    Endpoint(_BEDROCK, ("converse", "converse-stream", "invoke", "invoke-with-response-stream"), formats.BEDROCK),
    Endpoint(r"/v[12]/", ("chat", "rerank"), formats.COHERE, needs_model=True),
    Endpoint(r"/v[12]/", ("embed",), formats.COHERE, needs_model=True, operation="embeddings"),
    Endpoint(r"/api/", ("chat", "generate"), formats.OLLAMA, needs_model=True),
)
_LAST_WORDS = frozenset(word for endpoint in _ENDPOINTS for word in endpoint.words)
_VERTEX_PATH = re.compile(r"/publishers/|/projects/[^/]+/locations/")


@dataclass(slots=True)
class ModelRequest:
    """What is known of a call before it goes out. It holds none of the request's content.

    Attributes:
        endpoint: what is asked for.
        model: the model that the path or the body names.
        provider: who serves it, as far as the path tells.
        host: the server's name.
        port: the server's port, if the address has one.
        max_tokens: the request's limit on the output, if it has one.
        text_bytes: the length of the body, with a fixed length for each attachment. None for a stream or a form.
        reservation: what it holds of the shared budgets, once it has been let through.
    """

    endpoint: Endpoint
    model: str | None
    provider: str | None
    host: str
    port: int | None
    max_tokens: int | None
    text_bytes: int | None
    reservation: object = None


def may_be_model_path(path: str) -> bool:
    """The quick test that nearly all other requests fail. `path` may be percent-encoded, and may have a query."""
    return _last_word(_plain_path(path)) in _LAST_WORDS


def model_request(path: str, body: object, host: str, port: int | None) -> ModelRequest | None:
    """What a POST request asks for, or None if it is no model's.

    Args:
        path: as for `may_be_model_path`.
        body: the request's body. It is looked at only if it is bytes, text or a dict, so a stream is never used up.
        host: the server's name.
        port: the server's port, if the address has one.
    """
    target = _target_of(_plain_path(path))
    if target is None:
        return None
    endpoint, model_in_path, provider = target
    summary = summarize(body)
    model = model_in_path or summary.model
    if model is None and endpoint.needs_model:
        return None
    return ModelRequest(endpoint, model, provider, host, port, summary.max_tokens, summary.text_bytes)


@functools.lru_cache(maxsize=64)
def _target_of(path: str) -> tuple[Endpoint, str | None, str | None] | None:
    """The endpoint, and the model and the provider as far as the path tells."""
    word = _last_word(path)
    prefix = path.removesuffix(word)
    for endpoint in _ENDPOINTS:
        if word in endpoint.words and (match := re.search(endpoint.prefix + "$", prefix)):
            provider = VERTEX if _VERTEX_PATH.search(prefix) else endpoint.api.provider
            return endpoint, match.groupdict().get("model"), provider
    return None


def _plain_path(path: str) -> str:
    path = path.partition("?")[0].rstrip("/")
    if "%" in path:
        return unquote(path)
    return path


def _last_word(path: str) -> str:
    return path.rpartition("/")[2].rpartition(":")[2]
