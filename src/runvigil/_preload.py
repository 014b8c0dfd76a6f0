"""Loading the dialects, the price table and protobuf in the background, so that no span waits for them."""

from collections.abc import Callable
from contextlib import suppress

from runvigil import _dialects
from runvigil._imports import background_imports, is_any_import_running
from runvigil._pricing import preload_price_table
from runvigil._redaction.credentials import preload_masks


class Preloader:
    def __init__(self, prepare_export: Callable[[], None]) -> None:
        self.is_needed = False  # a model call has begun
        self.is_done = False
        self._prepare_export = prepare_export

    def load_if_due(self) -> None:
        """Call this from a background thread. The application's own imports go first."""
        if not self.is_done and (self.is_needed or not is_any_import_running()):
            background_imports.run(self._load)

    def _load(self) -> None:
        # If the agent's thread is importing the table too, and is interrupted, this import fails. It retries later.
        with suppress(ImportError):
            self.is_done = True
            _dialects.load()
            preload_price_table()
            preload_masks()
            self._prepare_export()
