"""A span's previews in the shapes of the GenAI conventions, which other viewers read.

They are made from the previews, which are masked and cut already, so they never hold more than those do.
"""

import functools
import re
from collections.abc import Callable
from json.encoder import encode_basestring as quoted
from typing import Any

import msgspec

from runvigil import attributes as names
from runvigil._patterns import lazy_pattern
from runvigil._redaction.values import VALUE_BYTES
from runvigil._text import cut

_CUT_NOTE = lazy_pattern(r"… \[(\d{1,20}) chars]$")
_SHORT_CHARS = 256  # however it is escaped, so short a preview stays within the limit
_NOTE_BYTES = 64  # more than any note takes, so that a second cut leaves nothing of the first one's

# How `render` writes a list of messages. Inside a JSON string the quotes would be escaped.
_FIRST_MESSAGE = '[{"role": "'
_NEXT_MESSAGE = '}, {"role": "'
# What follows that in a message of text alone. It may be cut short, also in the middle of an escape.
_TEXT_MESSAGE = lazy_pattern(
    r"""(\w+)",[ ]"content":[ ]"
    ((?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-f]{4})*+)
    (?:"|\\\w{0,4}(…[^"]*))?""",
    re.VERBOSE,
)
_OTHER_MESSAGE = lazy_pattern(r'(\w+)", (.*)', re.DOTALL)


def content_attributes(attributes: dict[str, Any], finish_reason: str = "stop") -> dict[str, str]:
    """For one of our spans with these attributes, its input and output under the conventions' names."""
    given = attributes.get(names.INPUT)
    answer = attributes.get(names.OUTPUT)
    operation = attributes.get(names.OPERATION)
    copies = {}
    if operation == "execute_tool":
        if given is not None:
            copies[names.TOOL_ARGUMENTS] = given
        if answer is not None:
            copies[names.TOOL_RESULT_VALUE] = answer
        return copies
    if operation == "invoke_agent":  # Phoenix and MLflow show these in their lists of traces
        if given is not None:
            copies[names.INPUT_VALUE] = given
        if answer is not None:
            copies[names.OUTPUT_VALUE] = answer
    if type(given) is str:
        if len(given) <= _SHORT_CHARS:
            copies[names.INPUT_MESSAGES] = _short_input_messages(given)
        else:
            copies[names.INPUT_MESSAGES] = _within_limit(_input_messages, given)
    if type(answer) is str:
        if len(answer) <= _SHORT_CHARS:
            copies[names.OUTPUT_MESSAGES] = _output_messages(answer, finish_reason)
        else:
            as_messages = functools.partial(_output_messages, finish_reason=finish_reason)
            copies[names.OUTPUT_MESSAGES] = _within_limit(as_messages, answer)
    return copies


@functools.lru_cache(maxsize=64)
def _short_input_messages(preview: str) -> str:
    """All the prompts of one agent start alike, so most have the same preview."""
    return _input_messages(preview)


def _within_limit(as_messages: Callable[[str], str], preview: str) -> str:
    """The messages are longer than their preview. To keep them JSON, it is the preview that is cut further."""
    messages = as_messages(preview)
    while (size := len(messages.encode())) > VALUE_BYTES:
        note = _CUT_NOTE.search(preview)
        whole_length = None if note is None else int(note[1])
        room = len(preview.encode()) * VALUE_BYTES // size - _NOTE_BYTES
        preview = cut(preview, room, whole_length)
        messages = as_messages(preview)
    return messages


def _output_messages(preview: str, finish_reason: str) -> str:
    """The conventions have deprecated a message's own finish reason, but Phoenix drops a message without one."""
    part = f'{{"type":"text","content":{quoted(preview)}}}'
    return f'[{{"role":"assistant","parts":[{part}],"finish_reason":"{finish_reason}"}}]'


def _input_messages(preview: str) -> str:
    if not preview.startswith(_FIRST_MESSAGE):
        return f"[{_message('user', quoted(preview))}]"
    pieces = preview.removeprefix(_FIRST_MESSAGE).removesuffix("}]").split(_NEXT_MESSAGE)
    return f"[{','.join(map(_message_from, pieces))}]"


def _message_from(piece: str) -> str:
    """`piece` is a message as JSON, from the name of its role on. What has no known shape is shown as that JSON."""
    if text := _TEXT_MESSAGE.fullmatch(piece):
        role, escaped, cut_mark = text.groups("")
        if cut_mark:
            escaped += quoted(cut_mark)[1:-1]
        return _message(role, f'"{escaped}"')
    if whole := _whole_message(piece):
        return whole
    if other := _OTHER_MESSAGE.fullmatch(piece):
        return _message(other[1], quoted(other[2]))
    return _message("user", quoted(piece))


def _message(role: str, quoted_text: str) -> str:
    return f'{{"role":"{role}","parts":[{{"type":"text","content":{quoted_text}}}]}}'


class _Function(msgspec.Struct):
    name: str
    arguments: Any = None


class _ToolCall(msgspec.Struct):
    function: _Function
    id: str | None = None


class _ChatMessage(msgspec.Struct):
    """In OpenAI's form, or in Anthropic's, whose content is a list of blocks."""

    role: str
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None


_decode_message = msgspec.json.Decoder(_ChatMessage).decode


def _whole_message(piece: str) -> str | None:
    """None if it is cut short, or has another form."""
    try:
        message = _decode_message('{"role": "' + piece + "}")
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    parts = _parts_of(message)
    if not parts:
        return None
    return msgspec.json.encode({"role": message.role, "parts": parts}).decode()


def _parts_of(message: _ChatMessage) -> list[dict[str, Any]]:
    content = message.content
    if message.tool_call_id is not None:
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": content}]
    parts: list[dict[str, Any]] = []
    if isinstance(content, list):
        parts += map(_part_of_block, content)
    elif content:
        parts.append({"type": "text", "content": content})
    for call in message.tool_calls or ():
        function = call.function
        parts.append({"type": "tool_call", "id": call.id, "name": function.name, "arguments": function.arguments})
    return parts


def _part_of_block(block: dict[str, Any]) -> dict[str, Any]:
    match block:
        case {"text": str(text)}:
            return {"type": "text", "content": text}
        case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
            return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
        case {"type": "tool_result", "tool_use_id": call_id, "content": response}:
            return {"type": "tool_call_response", "id": call_id, "response": response}
    return {"type": "text", "content": msgspec.json.encode(block).decode()}
