"""`Runtime`: the journal, the workers and the metrics of one process, from their start to their close."""

import atexit
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from runvigil import _dialects, _fork, _green
from runvigil._config import Settings, unknown_variables
from runvigil._config.description import changed_settings
from runvigil._export.otlp import OtlpExporter
from runvigil._export.plan import ExportPlan, service_of
from runvigil._export.worker import ExportWorker
from runvigil._guard import guarded, warn_once
from runvigil._imports import background_imports
from runvigil._journal import unreported
from runvigil._journal.agents import AgentRecord, program_name
from runvigil._journal.layout import MetricsMeta
from runvigil._journal.maintenance import Maintenance
from runvigil._journal.retention import BillKeeper
from runvigil._journal.writer import Journal
from runvigil._metrics import MetricsExportConfig, RunMetrics
from runvigil._preload import Preloader
from runvigil._processor.live_span import LiveSpan, Observer
from runvigil._processor.processor import RunProcessor
from runvigil._processor.tracker import tracker
from runvigil._threads import BackgroundWorker

# All in seconds.
EXIT_WAIT = 2.5  # so that the whole exit stays within 3
_LAST_TURN = 0.5  # seconds that one more turn of retention may take
_MAINTENANCE_INTERVAL = 1.0
_FIRST_MAINTENANCE = 0.25
_MAINTENANCE_WAIT = 0.3
_FORK_WAIT = 1.0

_EXITED = "The process exited while the run was open"

running: list["Runtime"] = []  # those whose threads are started


class Runtime(Observer, _fork.ForkAware):
    """`install()` makes one, and so does a `RunExporter` that is used alone.

    Its threads start on demand. `close` stops them and lets go of its files; a span that comes later starts it again.

    Args:
        settings: those for the journal, which cannot change.
        resource: gives the provider's resource.
        plan: says who exports. It is asked often, since the application may add an exporter at any time.
    """

    def __init__(self, settings: Settings, resource: Callable[[], Resource], plan: Callable[[], ExportPlan]) -> None:
        self.settings = settings
        self.plan = plan
        self.processor: RunProcessor | None = None
        self.metrics: RunMetrics | None = None
        self.warnings: list[str] = []  # what `install()` has said of the standard variables
        self._unknown_variables = unknown_variables()
        self._resource = resource
        self._preloader = Preloader(self._prepare_export)
        self._make_parts()
        _fork.register(self)
        if settings.journal and not settings.has_home:
            message = "runvigil: this user has no home folder, so there is no journal; set RUNVIGIL_HOME to keep one"
            warn_once("home", message)

    def _make_parts(self) -> None:
        self.journal = Journal(self.settings, self._resource, self.plan)
        self.journal.describe_metrics = self._describe_metrics
        self.is_ending = False  # the process is in `end_process`
        self._export = ExportWorker(self.journal, self.plan, self.settings)
        self._maintenance = Maintenance(self.journal, self.settings, self._describe_agent, _make_bill_keeper)
        self._maintenance_thread = BackgroundWorker("runvigil-maintenance", self._maintenance_turn, _FIRST_MAINTENANCE)
        self._heartbeat_thread = self._make_heartbeat_thread()
        self._maintaining = threading.Lock()
        self._forking_thread: int | None = None  # the one that holds that lock until its fork is over
        self._reported_drops = 0
        self._close_by: float | None = None
        self._has_ended = False

    def _make_heartbeat_thread(self) -> BackgroundWorker | None:
        if self.settings.heartbeat is None:
            return None
        from runvigil._export.heartbeats import HeartbeatWorker

        return HeartbeatWorker(self.journal, self.plan, self.settings.heartbeat).thread

    def _threads(self) -> list[BackgroundWorker]:
        threads = [self._export.thread, self._maintenance_thread, self._heartbeat_thread]
        return [thread for thread in threads if thread is not None]

    def attach(self, processor: RunProcessor) -> None:
        """Journal the spans of `processor` from now on."""
        self.processor = processor
        processor.journal = self.journal
        processor.observers += (self,)

    def add_metrics(self, export: MetricsExportConfig | None) -> None:
        """Export them as configured, or with None leave that to the application's meter provider."""
        assert self.processor is not None
        self.metrics = RunMetrics(lambda: self.journal, self._resource, export, service_of(self._resource()))
        self.processor.observers += (self.metrics,)
        unreported.on_hand_over.append(self.metrics.send_recovered_soon)

    def start(self) -> None:
        if self._export.thread.is_running:
            return
        for thread in self._threads():
            thread.start()
        if self not in running:
            running.append(self)
            # The last to be registered runs first, so the application's exporters are still open then.
            atexit.unregister(self._at_exit)
            atexit.register(self._at_exit)
            self._end_with_multiprocessing_child()
        self._warn_of_blocking_export()

    def on_start(self, span: LiveSpan) -> None:
        if span.parent is None:
            self.start()
        if not self._preloader.is_needed and span.role == "model":
            self._preloader.is_needed = True
            self._maintenance_thread.request_turn()

    def on_end(self, span: LiveSpan, sdk_span: ReadableSpan) -> None:
        if span.role == "run":  # it may have been open since before a `close`, or a patch by gevent or eventlet
            self.start()

    def on_untracked_end(self, sdk_span: ReadableSpan) -> None:
        if not self._export.thread.is_running and self.journal.outbox.waiting_spans():
            self.start()

    def export(self, sdk_span: ReadableSpan) -> None:
        """Take a span from a `RunExporter`. The journal takes each span once, from here or from the processor."""
        self.journal.record_untracked_end(sdk_span)
        self.on_untracked_end(sdk_span)

    def flush(self, timeout: float) -> bool:
        """True if all has been delivered, and nothing was dropped or set aside since the last call."""
        self.start()
        with self._sending_metrics(min(timeout, EXIT_WAIT), is_last=False):
            is_emptied = self._export.flush(timeout)
        drops = self.journal.drops.total()
        has_new_drops = drops > self._reported_drops
        self._reported_drops = drops
        return is_emptied and not has_new_drops

    def close(self) -> None:
        """Send what waits, and let go of files and threads. The calls of an ending process share one wait."""
        with self._sending_metrics(EXIT_WAIT, is_last=True):
            if self in running:
                self._send_before_close()
                self._release_files()
        # Open runs will need the threads at exit, when Python may refuse to start any.
        if not self._has_ended and not self.journal.history.has_open_spans:
            self._stop_threads()

    @guarded
    def end_process(self, why: str) -> None:
        """The process is about to end. Its open runs are recorded as killed, because of `why`, and sent."""
        self.is_ending = True
        self._has_ended = True
        self._preloader.is_done = True
        try:
            tracker.sweep()
            if self.metrics is not None:
                self.metrics.count_open_runs_as_failed()
            self.journal.end_open_spans(why)
            self.close()
        finally:
            self.is_ending = False

    def before_fork(self) -> None:
        # Or each child would import these anew, and a daemon may lose the right to read the package.
        from runvigil._recording import starting, tools  # noqa: F401

        _dialects.load()
        self._prepare_export()
        if self._may_be_using_bill() and self._maintaining.acquire(timeout=_FORK_WAIT):
            self._forking_thread = threading.get_ident()

    def after_fork_in_parent(self) -> None:
        if self._forking_thread == threading.get_ident():
            self._forking_thread = None
            self._maintaining.release()

    def after_fork_in_child(self) -> None:
        """The child gets a journal of its own, and must leave its parent's files alone."""
        for thread in self._threads():
            thread.discard_after_fork()
        self.journal.close_inherited_files()
        if self in running:
            running.remove(self)
        self._preloader = Preloader(self._prepare_export)
        self._make_parts()
        if self.processor is not None:
            self.processor.journal = self.journal
        if self.metrics is not None:
            self.metrics.reset_after_fork()

    def _prepare_export(self) -> None:
        exporter = self.plan().exporter
        if isinstance(exporter, OtlpExporter):
            with suppress(ImportError, OSError):  # the export will say so
                exporter.load_transport()

    def _may_be_using_bill(self) -> bool:
        """A child must not be forked in the middle of that: it would inherit SQLite's locks, or an import's."""
        return "runvigil._index" in sys.modules and not _green.patched_by()

    def _at_exit(self) -> None:
        self.end_process(_EXITED)
        background_imports.wait()

    def _end_with_multiprocessing_child(self) -> None:
        """Such a child leaves by `os._exit`, which skips `atexit`. It clears its finalizers as it starts."""
        util = sys.modules.get("multiprocessing.util")
        if util is not None and self in running:
            util.Finalize(None, self.end_process, (_EXITED,), exitpriority=-100)
            util.register_after_fork(self, Runtime._end_with_multiprocessing_child)

    def _warn_of_blocking_export(self) -> None:
        plan = self.plan()
        uses_grpc = plan.exports_all_spans and plan.destination is not None and plan.destination.exporter == "grpc"
        if uses_grpc and (library := _green.patched_by()):
            message = (
                "runvigil: gRPC does not cooperate with %s, so each export holds up every greenlet until the backend "
                "answers; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use the backend's HTTP port"
            )
            warn_once("grpc under greenlets", message, library)

    def _sending_metrics(self, wait: float, is_last: bool) -> AbstractContextManager[None]:
        """The metrics leave whenever the spans must, and within the same wait."""
        if self.metrics is None:
            return nullcontext()
        return self.metrics.sending(wait, is_last)

    def _send_before_close(self) -> None:
        now = time.monotonic()
        if self._close_by is None or now > self._close_by + EXIT_WAIT:
            self._close_by = now + EXIT_WAIT
        if self._export.flush(self._close_by - now):
            return
        if waiting := self.journal.outbox.waiting_spans():
            has_disk = self.journal.segments.folder is not None
            fate = "wait for the next process, or `runvigil flush`" if has_disk else "are lost"
            warn_once("exit", "runvigil: %d spans were not sent in time, and %s", waiting, fate)

    def _release_files(self) -> None:
        if not self.journal.queue.is_stalled:  # or it would hold up the exit
            self._maintain()
            while self._maintenance.is_behind and time.monotonic() < (self._close_by or 0) - _LAST_TURN:
                self._maintain()
        self.journal.release_files_if_idle()

    def _stop_threads(self) -> None:
        for thread in self._threads():
            thread.stop()
        if self.metrics is not None:
            self.metrics.stop()
        if self in running:
            running.remove(self)
        atexit.unregister(self._at_exit)

    def _describe_agent(self) -> AgentRecord:
        settings = self.settings if self.processor is None else self.processor.settings
        plan = self.plan()
        return AgentRecord(
            service=service_of(self._resource()),
            program=program_name(),
            settings=changed_settings(settings),
            destination=plan.destination,
            exports_all_spans=plan.exports_all_spans,
            unknown_variables=self._unknown_variables,
            warnings=self.warnings,
        )

    def _describe_metrics(self) -> MetricsMeta | None:
        if self.metrics is None:
            return None
        return self.metrics.describe()

    def _maintenance_turn(self, was_requested: bool) -> float:
        if self.processor is not None:
            self._preloader.load_if_due()
        self._maintain()
        return _MAINTENANCE_INTERVAL

    @guarded
    def _maintain(self) -> None:
        if self._maintaining.acquire(timeout=_MAINTENANCE_WAIT):
            try:
                self._maintenance.run()
            finally:
                self._maintaining.release()


def _make_bill_keeper() -> BillKeeper:
    """A process that deletes no history, in a home that has no bill, never imports the index."""

    def load() -> BillKeeper:
        from runvigil._index.keeping import IndexKeeper

        return IndexKeeper()

    return background_imports.run(load)
