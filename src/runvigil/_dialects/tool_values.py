"""A tool's own arguments and result, without what frameworks wrap around them."""

from typing import Any

from runvigil._dialects.base import ToolWrapper
from runvigil._dialects.lookup import MAX_JSON_CHARS, json_object
from runvigil._dialects.registry import TOOL_WRAPPERS
from runvigil._guard import reraise_interrupt

_ARGUMENT_WRAPPERS = tuple(
    wrapper for wrapper in TOOL_WRAPPERS if type(wrapper).unwrap_arguments is not ToolWrapper.unwrap_arguments
)
_QUOTED_MARKERS = tuple(f'"{marker}"' for wrapper in TOOL_WRAPPERS for marker in wrapper.result_markers)


def unwrap_tool_arguments(arguments: object) -> object:
    """The arguments in a span's attribute, as the tool got them."""
    if isinstance(arguments, str) and arguments.startswith("{"):
        for wrapper in _ARGUMENT_WRAPPERS:
            unwrapped = wrapper.unwrap_arguments(arguments)
            if unwrapped is not None:
                return unwrapped
    return arguments


def unwrap_tool_result(result: object) -> tuple[object, bool]:
    """The content of a tool's result, and whether the result reports a failure.

    Args:
        result: What the tool returned, or that as JSON text. None of its code is run.

    Returns:
        `(result, False)` if it is in no wrapper that we know.
    """
    if type(result) is str:
        return _unwrap_json(result)
    if issubclass(type(result), str):
        return _unwrap_json(str.__str__(result))
    if result is None or type(result) is list:
        return result, False
    return _unwrap_object(result)


def _unwrap_json(text: str) -> tuple[object, bool]:
    if not text.startswith("{") or len(text) > MAX_JSON_CHARS:
        return text, False
    for wrapper in TOOL_WRAPPERS:
        unwrapped = wrapper.unwrap_result_text(text)
        if unwrapped is not None:
            return unwrapped
    if not any(marker in text for marker in _QUOTED_MARKERS):
        return text, False
    content, failed = _unwrap_object(_open_envelopes(json_object(text)))
    if isinstance(content, dict):  # nothing plainer was found, so keep the text as it was written
        return text, failed
    return content, failed


def _open_envelopes(message: dict[str, Any]) -> dict[str, Any]:
    inner = message
    for wrapper in TOOL_WRAPPERS:
        opened = wrapper.open_envelope(inner)
        if not isinstance(opened, dict):
            return message
        inner = opened
    return inner


def _unwrap_object(result: object) -> tuple[object, bool]:
    try:
        for wrapper in TOOL_WRAPPERS:
            unwrapped = wrapper.unwrap_result(result)
            if unwrapped is not None:
                return unwrapped
    except Exception:  # such as a list that another thread empties meanwhile
        reraise_interrupt()
    return result, False
