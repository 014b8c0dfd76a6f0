"""What a detector is."""

from decimal import Decimal
from typing import ClassVar, Literal

import msgspec

from runvigil._model.steps import ModelStep, ToolStep

# A warning says that the run probably went wrong, and can alert. A note only marks a step that is worth a look.
Severity = Literal["warning", "note"]


class Mark(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What was found when a run ended. Its span carries these as JSON in `runvigil.suspicious`."""

    kind: str
    span: str | None = None  # the id of the span that it is about. None for the run as a whole
    text: str | None = None  # in place of the detector's own. It never quotes content that was not redacted
    call: str | None = None  # if `span` is no call, the id of the call that it lies in, or of the last one beneath it


class Ending(msgspec.Struct):
    """How a run ended."""

    succeeded: bool
    usd: Decimal
    question: str | None
    answer: str | None  # None if it is not known
    answer_span: str | None  # the call that gave the answer
    last_model: ModelStep | None  # of its own calls that succeeded
    is_handed_in: bool = False  # the answer came through a tool such as `final_answer`


class Detector:
    """One is made for each run, and sees its steps as they end. What it keeps of them must be bounded.

    Its methods run under the core's lock, so they take little time however long a text is. Override only those needed.
    """

    kind: ClassVar[str]
    text: ClassVar[str]  # what reports say of a marked step. `{name}` is the tool or the model
    severity: ClassVar[Severity] = "warning"  # the gravest that it gives
    # If so, it sees the calls of sub-runs too, and judges the whole. Otherwise a run takes on its sub-runs' warnings.
    sees_sub_runs: ClassVar[bool] = False

    def tool_call(self, step: ToolStep) -> Severity | None:
        """How to mark this step, if at all. An answering tool, such as `final_answer`, is not passed."""
        return None

    def model_call(self, step: ModelStep) -> Severity | None:
        """Likewise. A call that failed is not passed."""
        return None

    def sub_run_end(self, answer: str | None) -> None:
        """A run beneath has ended. To this run, its answer is like a tool's result."""

    def run_end(self, ending: Ending) -> Mark | None:
        """A mark of this detector's `severity`, if the ending deserves one."""
        return None
