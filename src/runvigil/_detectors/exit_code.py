from runvigil._detectors.base import Detector, Severity
from runvigil._model.steps import ToolStep
from runvigil._patterns import lazy_pattern

_SEARCHED_CHARS = 200  # at each end of the result
_EXIT_CODE = lazy_pattern(r'(?:returncode|return_code|exit_code|exitCode|[Ee]xit code)(?:":|:|>|=|) ?(-?[0-9]{1,3})')


class ExitCode(Detector):
    """A command exited with another status than 0. Most coding runs that succeed have one, so it is a note."""

    kind = "exit_code"
    text = 'A command that "{name}" ran exited with an error status.'
    severity = "note"

    def tool_call(self, step: ToolStep) -> Severity | None:
        return "note" if not step.failed and exit_code_in(step) else None


def exit_code_in(step: ToolStep) -> int | None:
    result = step.result.text or ""
    ends = result[:_SEARCHED_CHARS] + result[-_SEARCHED_CHARS:]
    found = _EXIT_CODE.search(ends) if "ode" in ends else None
    return None if found is None else int(found[1])
