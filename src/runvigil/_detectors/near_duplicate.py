from runvigil._detectors.base import Detector, Severity
from runvigil._model.steps import ToolStep
from runvigil._patterns import lazy_pattern

_MAX_CHARS = 500  # longer arguments are a document or code, which is often edited and tried again
_MAX_REMEMBERED = 6
_MIN_WORDS = 4
_MIN_SHARED = 0.6  # of the words of both

_JSON_KEY = lazy_pattern(r'"\w+":')
_WORD = lazy_pattern(r"\w+")


class NearDuplicate(Detector):
    """A tool was asked nearly the same in other words, which shows that the first try did not help."""

    kind = "near_duplicate"
    text = 'It called "{name}" again with nearly the same arguments.'
    severity = "note"

    _latest: tuple[tuple[str, str, set[str]], ...] = ()  # tools, their arguments, and the words in those

    def tool_call(self, step: ToolStep) -> Severity | None:
        arguments = step.arguments.text
        if arguments is None or len(arguments) > _MAX_CHARS or arguments.count(" ") < _MIN_WORDS - 1:
            return None
        words = _words(arguments)
        earlier = {text: its_words for name, text, its_words in self._latest if name == step.name}
        self._latest = (*self._latest, (step.name, arguments, words))[-_MAX_REMEMBERED:]
        if arguments not in earlier and any(_are_alike(words, its_words) for its_words in earlier.values()):
            return "note"
        return None


def _words(arguments: str) -> set[str]:
    return set(_WORD.findall(_JSON_KEY.sub(" ", arguments).lower()))


def _are_alike(first: set[str], second: set[str]) -> bool:
    if min(len(first), len(second)) < _MIN_WORDS:
        return False
    if _has_number(first - second) and _has_number(second - first):  # another page, id or year
        return False
    return len(first & second) >= _MIN_SHARED * len(first | second)


def _has_number(words: set[str]) -> bool:
    return not all(word.isalpha() for word in words)
