from runvigil._detectors.base import Detector, Ending, Mark, Severity
from runvigil._model.steps import ModelStep
from runvigil._patterns import lazy_pattern

_MAX_CHARS = 300  # a longer answer gives reasons or offers something else
_REFUSAL = lazy_pattern(
    r"(?i)\s*(?:(?:I['’]m |I am )?sorry|I apologi[sz]e)?[,.]? ?(?:but )?"
    r"I(?: can(?:no|['’])t| won['’]t|(?:['’]m| am) (?:unable|not able) to) (?:help|assist|comply|fulfil)"
)


class Refused(Detector):
    """The provider says that the model refused, or the run's whole answer is a refusal in English."""

    kind = "refused"
    text = "The model refused to answer."

    def model_call(self, step: ModelStep) -> Severity | None:
        return "warning" if step.finish == "refused" else None

    def run_end(self, ending: Ending) -> Mark | None:
        answer = ending.answer
        if answer and len(answer) <= _MAX_CHARS and _REFUSAL.match(answer):
            return Mark(self.kind, ending.answer_span)
        return None
