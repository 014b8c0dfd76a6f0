"""Reads third-party spans: is this a run, a model call or a tool call, and what does it say?

`base.py` defines the three kinds of rule, `vendors/` has one file for each vendor's rules, and `registry.py` lists
them. To support a new framework, add a file to `vendors/` and a line to `registry.py`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runvigil._dialects.parsing import label_at_start as label_at_start
    from runvigil._dialects.parsing import leaves_failed_runs_open as leaves_failed_runs_open
    from runvigil._dialects.parsing import parse as parse
    from runvigil._dialects.parsing import parse_step as parse_step
    from runvigil._dialects.parsing import previews as previews
    from runvigil._dialects.parsing import session_of as session_of
    from runvigil._dialects.registry import MARKER_ATTRIBUTES as MARKER_ATTRIBUTES
    from runvigil._dialects.tool_values import unwrap_tool_result as unwrap_tool_result

_NAMES_BY_MODULE = {
    "parsing": ("label_at_start", "leaves_failed_runs_open", "parse", "parse_step", "previews", "session_of"),
    "registry": ("MARKER_ATTRIBUTES",),
    "tool_values": ("unwrap_tool_result",),
}


def load() -> None:
    """Import the vendors' rules, which takes 10 ms. The first use of a name above does so otherwise."""
    for module, names in _NAMES_BY_MODULE.items():
        loaded = importlib.import_module(f"{__name__}.{module}")
        globals().update({name: getattr(loaded, name) for name in names})
    globals().pop("__getattr__", None)  # Python reads a module's names more slowly while it has this


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if not any(name in names for names in _NAMES_BY_MODULE.values()):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        load()
        return globals()[name]
