import msgspec

from runvigil._detectors.base import Detector, Severity
from runvigil._model.steps import ToolStep
from runvigil._patterns import lazy_pattern

_SEARCHED_CHARS = 300
_MAX_JSON_CHARS = 16 * 1024

_ERROR_IN_WORDS = lazy_pattern(
    r"""(?x) [\s"'\#*\[<⚠❌️]*
    (?: (?i: (?:an?\ |tool\ |api\ |http\ |internal\ |server\ |unexpected\ |fatal\ )* (?:error|exception) )
            (?: \s*[:!\]>(] | \s+-\ | \ [45]\d\d\b | \.?\s*\Z | \ (?i:occurred|while|when|during|in\ tool|executing)
              | \ (?:call|fetch|read|process|runn|pars|load|connect|retriev|access|open|search)ing\b )
      | (?:\w+\.)*[A-Z]\w*(?:Error|Exception)[:(]
      | Traceback\ \(most\ recent\ call\ last\)
      | (?i: failed\ to | unable\ to | could\ not | couldn't | (?:request|operation|execution)\ (?:failed|timed\ out)
           | failed: | fatal: | permission\ denied | access\ denied | rate\ limit\ exceeded )
      | (?:HTTP(?:/[\d.]+)?\ )? [45]\d\d:?\ (?:Bad|Unauthorized|Forbidden|Not\ Found|Too\ Many|Internal|Service
                                              |Gateway|Client\ Error|Server\ Error)
      | (?:\w+:\ .*\n){0,2} Title:\ (?:Error\b|[45]\d\d\ [A-Z]) )  # a browser's page
    """
)
_ERROR_KEY = lazy_pattern(r'"(?:errors?|error_?[mM]essage|is_?[eE]rror|ok|success|status(?:_?[cC]ode)?)"')


class _Report(msgspec.Struct):
    """The fields by which a JSON result says that it is an error."""

    error: object = None
    errors: object = None
    error_message: object = None
    errorMessage: object = None
    is_error: object = None
    isError: object = None
    ok: object = None
    success: object = None
    status: object = None
    status_code: object = None
    statusCode: object = None


_decode_report = msgspec.json.Decoder(_Report).decode


class ErrorResult(Detector):
    """A tool returned an error, in words or in JSON, in place of raising one."""

    kind = "error_result"
    text = 'The tool "{name}" returned an error as its result.'

    def tool_call(self, step: ToolStep) -> Severity | None:
        return "warning" if not step.failed and went_wrong(step) else None


def went_wrong(step: ToolStep) -> bool:
    """Whether the call failed, or its result is an error."""
    if step.is_error is None:
        step.is_error = step.failed or _reads_as_error(step.result.text or "")
    return step.is_error


def _reads_as_error(result: str) -> bool:
    if result.startswith("{"):
        return len(result) <= _MAX_JSON_CHARS and _is_error_in_json(result)
    return _ERROR_IN_WORDS.match(result, 0, _SEARCHED_CHARS) is not None


def _is_error_in_json(result: str) -> bool:
    if result.startswith("{'error': '"):  # a dict that a framework has turned into text
        return not result.startswith("{'error': ''")
    if not _ERROR_KEY.search(result):
        return False
    try:
        report = _decode_report(result)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    if report.ok is True or report.success is True:
        return False
    if report.ok is False or report.success is False or report.is_error is True or report.isError is True:
        return True
    for message in (report.error, report.errors, report.error_message, report.errorMessage):
        is_figure = type(message) in (int, float)  # such as a count of errors, or a margin of error
        if message and not is_figure and message not in ("none", "None", "null", "false"):
            return True
    for status in (report.status, report.status_code, report.statusCode):
        if status in ("error", "ERROR", "failure") or (type(status) is int and 400 <= status < 600):
            return True
    return False
