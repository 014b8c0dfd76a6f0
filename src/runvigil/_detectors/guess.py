from runvigil._detectors.base import Detector, Ending, Mark
from runvigil._patterns import lazy_pattern

_SEARCHED_CHARS = 2000
_CLUES = ("guess", "assum", "verif", "confirm", "hypothetic", "plausible", "simulat")  # quicker than the pattern
_ADMISSION = lazy_pattern(
    r"""(?x) \b(?: (?:best|educated|rough|informed|reasonable|wild|just\ a|only\ a|is\ a)\ guess
      | (?:i|we)(?:'ll|\ will|'d|\ would|\ can\ only|\ have\ to|\ must)\ (?:guess|assume|simulate)
      | (?:i'm|i\ am|we\ are)\ (?:just\ |only\ )?guessing | my\ guess
      | (?:i|we)(?:\ could\ not|\ couldn't|\ cannot|\ can't|\ (?:was|were|am)\ (?:unable|not\ able)\ to)
            \ (?:verify|confirm)\ (?:this|that|it|the\ answer)
      | (?:hypothetical|plausible|simulated)\ (?:answer|value|result|figure|data) )\b"""
)


class Guess(Detector):
    """The answer, or the reply that led to it, admits in English to being a guess."""

    kind = "guess"
    text = "The answer admits to being a guess."

    def run_end(self, ending: Ending) -> Mark | None:
        if not ending.succeeded:
            return None
        reply = None if ending.last_model is None else ending.last_model.text
        if _admits(ending.answer) or (reply != ending.answer and _admits(reply)):
            return Mark(self.kind, ending.answer_span)
        return None


def _admits(text: str | None) -> bool:
    if not text:
        return False
    start = text[:_SEARCHED_CHARS].lower()
    return any(map(start.__contains__, _CLUES)) and _ADMISSION.search(start.replace("’", "'")) is not None
