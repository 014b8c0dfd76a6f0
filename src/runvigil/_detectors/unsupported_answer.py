from runvigil._detectors.base import Detector, Ending, Mark, Severity
from runvigil._model.steps import ToolStep
from runvigil._patterns import lazy_pattern

_MAX_KEPT_CHARS = 256 * 1024  # of a run's results. Past this there is no verdict
_MAX_KEPT_RESULTS = 200
_SEARCHED_CHARS = 2000  # of the answer
_MAX_FACTS = 12
_MAX_WORDS_OF_BARE_ANSWER = 4

_NUMBER = lazy_pattern(r"\d[\d,]*(?:\.\d+)?")
_WORD = lazy_pattern(r"\w{3,}")


class UnsupportedAnswer(Detector):
    """None of the answer's figures is in a tool's result or in the question. It may be worked out, so it is a note.

    An answer that is handed in through a tool and has only a few words is held to those words.
    """

    kind = "unsupported_answer"
    text = "No tool result backs the answer."
    severity = "note"
    sees_sub_runs = True

    _results: tuple[str, ...] | None = ()  # None once one of them could not be kept
    _chars = 0

    def tool_call(self, step: ToolStep) -> Severity | None:
        self._keep(step.result.text)
        return None

    def sub_run_end(self, answer: str | None) -> None:
        self._keep(answer)

    def _keep(self, result: str | None) -> None:
        self._chars += len(result or "")
        if self._results is None:
            return
        if result is None or self._chars > _MAX_KEPT_CHARS or len(self._results) == _MAX_KEPT_RESULTS:
            self._results = None
        else:
            self._results += (result,)

    def run_end(self, ending: Ending) -> Mark | None:
        if not (ending.succeeded and ending.answer and self._results):
            return None
        facts = _facts(ending.answer[:_SEARCHED_CHARS], ending.is_handed_in)
        if not facts:
            return None
        for source in (*self._results, (ending.question or "")[:_MAX_KEPT_CHARS]):
            plain = source.lower().replace(",", "")
            if any(fact in plain for fact in facts):
                return None
        return Mark(self.kind, ending.answer_span)


def _facts(answer: str, is_handed_in: bool) -> list[str]:
    numbers = [_without_trailing_zeros(number.replace(",", "")) for number in _NUMBER.findall(answer)]
    if numbers:
        return numbers[:_MAX_FACTS]
    words = _WORD.findall(answer.lower())
    if is_handed_in and len(words) <= _MAX_WORDS_OF_BARE_ANSWER:
        return words
    return []


def _without_trailing_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number
