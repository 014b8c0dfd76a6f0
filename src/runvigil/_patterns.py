"""Regular expressions that are compiled when first used. Compiling them all would slow each program's start."""

import re
from typing import Any, cast

_every_pattern: list["_LazyPattern"] = []


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        """Each method is looked up here once, and is then found on the object itself."""
        value = vars(self)[name] = getattr(re.compile(self._source, self._flags), name)
        return value


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """As `re.compile`, for a module's constant."""
    pattern = _LazyPattern(source, flags)
    _every_pattern.append(pattern)
    return cast(re.Pattern[str], pattern)


def preload_patterns() -> None:
    """Compile them now, so that no step of an agent has to."""
    for pattern in list(_every_pattern):
        for method in ("match", "search", "fullmatch", "findall", "sub"):
            getattr(pattern, method)
