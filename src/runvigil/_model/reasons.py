"""Why a cost is incomplete, and what the user can do about it."""

from collections.abc import Container
from typing import Literal, NamedTuple

# These are stored on spans and given in the reports' JSON, so a value is never renamed.
IncompleteReason = Literal[
    "unpriced",
    "no_usage",
    "assumed",
    "last_round",
    "partial",
    "unseen",
    "unverified",
    "raised",
    "inconsistent",
    "reseller",
    "local",
    "outside_run",
    "unsampled",
    "overwritten",
    "cache_hidden",
    "expired",
    "lost",
]


class Explanation(NamedTuple):
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}."


_USE_THE_METER = "Use `install(meter=True)`, which reads the usage from the provider's reply"
_USE_THE_METER_IN_PYTHON = f"{_USE_THE_METER}. Outside Python, use an instrumentation that the docs list as exact"

# In the order in which the bill gives them.
EXPLANATIONS: dict[IncompleteReason, Explanation] = {
    "unpriced": Explanation("No price is known", "Add one to `rates`, or upgrade genai-prices"),
    "no_usage": Explanation(
        "No usage was reported", "Record the whole response, and ask a stream to include its usage"
    ),
    "assumed": Explanation("No model was named, so the default flat rates are assumed", "Name the model"),
    "last_round": Explanation("The run's own usage may cover its last round alone", "Report the usage of each call"),
    "partial": Explanation(
        "Part of the usage, such as the cache's, is not reported or has no price",
        "Read each stream to its end, and give any missing rate in `rates`",
    ),
    "unseen": Explanation(
        "No priced model call was seen, or not every call",
        "If the run called a model, use `install(meter=True)`, which reads the usage from the provider's reply",
    ),
    "unverified": Explanation(
        "The instrumentation is not known to report all that is billed", _USE_THE_METER_IN_PYTHON
    ),
    "raised": Explanation("The call failed after the provider may have billed it", _USE_THE_METER),
    "inconsistent": Explanation(
        "The parts of a token count add up to more than the count",
        "Record a `runvigil.Usage` whose input includes the cache, and whose output includes reasoning",
    ),
    "reseller": Explanation(
        "The table has no price for the model at this provider, so its maker's is used, which may be too high",
        "Add the provider's price to `rates`",
    ),
    "local": Explanation("The model ran on a server of your own", "Add its price to `rates`, or 0 if it is free"),
    "outside_run": Explanation(
        "Model calls that may be the run's were made in a thread that had lost its context",
        "Use `install(meter=True)`, or start the thread's work with `contextvars.copy_context().run`",
    ),
    "unsampled": Explanation(
        "The sampler dropped the trace, so its model calls could not be seen",
        "Use `install(meter=True)`, or set OTEL_TRACES_SAMPLER=always_on and sample in the Collector instead",
    ),
    "overwritten": Explanation("Several calls wrote their usage to one span, which kept only the last", _USE_THE_METER),
    "cache_hidden": Explanation(
        "The instrumentation leaves out cache reads, so the cost may be too high", _USE_THE_METER_IN_PYTHON
    ),
    "lost": Explanation(
        "Some of the run's spans never arrived, so it may have made more calls",
        "Have the process flush its spans before it exits, and keep runvigil's home on a disk that outlives it",
    ),
    "expired": Explanation(
        "The period reaches back past what is kept", "Give a later --since, or raise `bill_max_age` for the future"
    ),
}


def in_order(reasons: Container[object]) -> list[IncompleteReason]:
    """Those of `reasons` that this version knows, in the order of the bill."""
    return [reason for reason in EXPLANATIONS if reason in reasons]
