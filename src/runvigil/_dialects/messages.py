"""The last message of a serialised conversation. The first 200 characters of its JSON are mostly ids and nulls."""

import json
from typing import Any

from runvigil._dialects.lookup import first_value, json_value

# JSON is decoded only if it starts like a conversation, so that a user's own result is shown as it is.
_CONVERSATION_STARTS = (
    '[{"role"',  # messages
    '{"role"',
    '{"messages"',  # a graph's state
    '{"inputs"',
    '{"outputs"',
    '{"generations"',  # a LangChain result
    '{"id":"chatcmpl',  # providers' responses
    '{"choices": [{"',
    '{"id":"resp_',
    '{"id":"msg_',
    '{"id": "msg_',
    '{"arguments": "',  # a request for a tool
    '{"task"',  # the arguments of a smolagents run
    '[{"type":"message"',  # the items of the OpenAI Agents SDK in JavaScript
    '[{"content":"',
    '[{"id":"chatcmpl',
    '{"output":[{"lg_name"',  # the result of a node of LangGraph in JavaScript
    '{"finishReason":"',  # Genkit's responses
    '{"message":{"role":"model"',
)
_LIST_KEYS = ("messages", "generations", "choices", "output")
_WRAPPER_KEYS = ("inputs", "outputs", "message", "data", "kwargs", "update")
_TEXT_TYPES = ("text", "output_text")
_TOOL_REQUEST_TYPES = ("function", "function_call", "tool_call", "tool_use")
_MAX_DEPTH = 8
_MAX_SEARCHED_CHARS = 128 * 1024


def last_message(value: object) -> object:
    """The last message's text and the tools that it asks for, or `value` itself if it is no conversation."""
    if isinstance(value, str) and value.startswith(_CONVERSATION_STARTS):
        return _search(json_value(value), _MAX_DEPTH) or value
    return value


def last_message_in(conversation: object) -> str | None:
    """As `last_message`, for decoded JSON that is known to be a conversation. None if it has no message."""
    return _search(conversation, _MAX_DEPTH)


def reply_text(output: str) -> str | None:
    """What a span's output says. "" for a message with nothing in it, and None for JSON in which we find no message."""
    if not output.startswith(("{", "[")):
        return output
    if len(output) > _MAX_SEARCHED_CHARS or not output.startswith(_CONVERSATION_STARTS):
        return None
    conversation = json_value(output)
    last = conversation[-1] if isinstance(conversation, list) and conversation else conversation
    if isinstance(last, dict) and last.get("role") == "assistant" and _is_blank(last):
        return ""
    return _search(conversation, _MAX_DEPTH)


def _is_blank(message: dict[str, Any]) -> bool:
    parts = first_value(message, "parts", "content")
    if parts is None or message.get("tool_calls"):
        return False
    if isinstance(parts, list):
        are_all_text = all(isinstance(part, dict) and part.get("type") in _TEXT_TYPES for part in parts)
        return are_all_text and not any(map(_part_text, parts))
    return not parts


def _search(node: object, depth_left: int) -> str | None:
    if depth_left == 0:
        return None
    if isinstance(node, list):
        return _search_list(node, depth_left)
    if isinstance(node, dict):
        return _search_object(node, depth_left)
    return None


def _search_list(entries: list[object], depth_left: int) -> str | None:
    if not entries:
        return None
    last = entries[-1]
    if isinstance(last, str):
        return last
    if _tool_request(last):  # OpenAI's Responses API gives each request an entry of its own
        return " ".join(_tool_requests(entries))
    return _search(last, depth_left - 1)


def _search_object(node: dict[str, Any], depth_left: int) -> str | None:
    if "role" in node or "type" in node or "response_metadata" in node:
        text = _message_text(node)
        if text:
            return text
    for key in _LIST_KEYS:
        if isinstance(node.get(key), list):
            return _search(node[key], depth_left - 1)
    for key in _WRAPPER_KEYS:
        if isinstance(node.get(key), dict):
            return _search(node[key], depth_left - 1)
    task = node.get("task")
    if isinstance(task, str) and "max_steps" in node:
        return task
    return None


def _message_text(message: dict[str, Any]) -> str:
    """What one message says, followed by its requests for tools."""
    content = message.get("content") or message.get("parts") or message.get("text")
    parts: list[object] = [message]
    if isinstance(content, list):
        parts = content
        content = "".join(_part_text(part) for part in parts)
        if content and any(map(_is_tool_result, parts)):  # the AI SDK makes one message of all the steps of a run
            return content

    tool_calls = message.get("tool_calls")
    if tool_calls and isinstance(tool_calls, list):
        parts = tool_calls
    pieces = _tool_requests(parts)
    if content and isinstance(content, str):
        pieces.insert(0, content)
    return " ".join(pieces)


def _part_text(part: object) -> str:
    if isinstance(part, dict) and part.get("type", "text") in _TEXT_TYPES:  # Genkit's parts have no type
        return str(part.get("text") or part.get("content") or "")
    return ""


def _is_tool_result(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_call_response"


def _tool_requests(parts: list[object]) -> list[str]:
    return list(filter(None, map(_tool_request, parts)))


def _tool_request(part: object) -> str | None:
    """`name(arguments)`. Under a bare client's instrumentation, this is all that shows of a tool."""
    if not isinstance(part, dict):
        return None
    call = part.get("toolRequest")  # Genkit
    if part.get("type") in _TOOL_REQUEST_TYPES:
        call = part.get("function", part)
    if not isinstance(call, dict) or "name" not in call:
        return None
    arguments = first_value(call, "arguments", "args", "input") or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return f"{call['name']}({arguments})"
