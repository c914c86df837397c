"""Logging to Weights & Biases, such that no W&B failure stops a run.

A scheduler's SIGTERM also reaches W&B's service process, which cannot be made to ignore it, and exits without flushing.
So the logger keeps its own backlog, and sends it through a new service once the checkpoint is saved.
"""

import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from datamodules.utils.errors import summarize_error
from lightning_modules.errors import RunError

log = logging.getLogger(__name__)

INIT_TIMEOUT_SECONDS = 20
FINISH_TIMEOUT_SECONDS = 60  # for the last rows: a job near its time limit must still have time to requeue itself
UPLOAD_TIMEOUT_SECONDS = 600  # for each checkpoint of a finished run
BACKLOG_SECONDS = 300  # after this, an online row counts as delivered
SHARED_MODE_STEP_KEY = "trainer/global_step"  # in shared mode W&B ignores `step`, so it is logged under Lightning's key
DESTINATION_VARIABLES = ("WANDB_PROJECT", "WANDB_ENTITY", "WANDB_SWEEP_ID")
# The metadata holds the command line, the working directory and the host name.
NO_METADATA_SETTINGS = {
    "x_disable_meta": True,
    "disable_git": True,
    "disable_code": True,
    "program": "lightning_modules",
}
KILLED_EXIT_CODE = 255  # W&B's exit code for Ctrl-C
TRUNCATED_RUNS_DIRECTORY = "cut-short"  # stored in existing run directories, under wandb/


class _BacklogEntry(NamedTuple):
    step: int | None
    time: float
    create_values: Callable[[], Mapping[str, Any]]  # called for each run, because W&B binds an image or table to one


class ResilientWandbLogger(WandbLogger):
    """Logs to W&B: online if the user is logged in and the server answers, and otherwise offline."""

    def __init__(
        self,
        run_directory: Path,
        project: str | None = None,
        name: str | None = None,
        entity: str | None = None,
        upload_checkpoints: bool = False,
    ) -> None:
        """Configure the W&B run, which `start_run` opens.

        Args:
            run_directory: Receives the wandb/ directory.
            project: The W&B project. By default $WANDB_PROJECT, or else translation-gans, which gets no images.
            name: The run's name in W&B. By default $WANDB_NAME, or else the run directory's.
            entity: The W&B user or team.
            upload_checkpoints: At the end of the run, log last.ckpt and best.ckpt as artifacts.
        """
        self._init_options: dict[str, Any] = {
            "name": name or os.environ.get("WANDB_NAME") or run_directory.resolve().name,
            "project": project or os.environ.get("WANDB_PROJECT") or "translation-gans",
            "entity": entity,
        }
        super().__init__(save_dir=run_directory, **self._init_options)
        self.upload_checkpoints = upload_checkpoints
        # Being logged in is no consent to publish a data set's images, or this computer's paths.
        self._has_destination = bool(project or entity or any(map(os.environ.get, DESTINATION_VARIABLES)))
        self._run: Any = None
        self._backlog: deque[_BacklogEntry] = deque()
        self._offline_directory: Path | None = None
        self._is_shared_mode = False
        self._last_logged_step = 0
        self._first_new_step = 0

    @property
    def experiment(self) -> Any:
        """The open run, if any. Lightning's own property would start another one, and let its failure end training."""
        return self._run

    @property
    def version(self) -> str | None:
        return self._init_options.get("id")

    def start_run(self, run_id: str, config: dict[str, Any], last_logged_step: int) -> None:
        """Create or resume the W&B run.

        Args:
            run_id: The W&B run's id.
            config: The run's config.yaml, as plain data.
            last_logged_step: The last step that earlier jobs logged. An offline or shared run cannot look it up.
        """
        self._init_options |= {"id": run_id, "config": config, "dir": self.save_dir}
        self._last_logged_step = last_logged_step
        with self._suppress_failure():
            self._open_run()

    @rank_zero_only
    def log_hyperparams(self, params: Any) -> None:
        """Do nothing: `start_run` logged the whole config."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._log_values(dict(metrics).copy, step)

    @rank_zero_only
    def log_image(self, key: str, images: list[Any], step: int | None = None, **kwargs: Any) -> None:
        """Log `images`. The backlog keeps them, so pass paths rather than pixels."""
        import wandb

        image_options = [{name: values[index] for name, values in kwargs.items()} for index in range(len(images))]

        def create_values() -> dict[str, Any]:  # the backlog may be sent to a run that has since gone online
            if not self._has_destination and not self._offline_directory:
                return {}
            return {key: [wandb.Image(image, **options) for image, options in zip(images, image_options, strict=True)]}

        self._log_values(create_values, step)

    @rank_zero_only
    def log_table(
        self, key: str, columns: Any = None, data: Any = None, dataframe: Any = None, step: int | None = None
    ) -> None:
        import wandb

        self._log_values(lambda: {key: wandb.Table(columns=columns, data=data, dataframe=dataframe)}, step)

    def finish_run(self, exit_code: int, checkpoints: list[Path]) -> None:
        """Finish the W&B run, through a new service if the first one has died.

        Args:
            exit_code: The job's exit code, which determines the run's state in W&B.
            checkpoints: The files to upload, if `upload_checkpoints` is set and `exit_code` is 0.
        """
        if self.version is None:  # never started
            return
        with self._suppress_failure():
            if self._run:
                self._run.status()  # a round trip, which fails if the service has died
        with self._suppress_failure():
            truncated = self._reopen_run() if self._run is None else None
            if self.upload_checkpoints and exit_code == 0:
                self._upload_checkpoints(checkpoints)
            _finish_with_exit_code(self._run, exit_code)
            if truncated:  # hide it from `wandb sync`, which would upload its rows twice
                os.renames(truncated, truncated.parent / TRUNCATED_RUNS_DIRECTORY / truncated.name)

    def _open_run(self) -> None:
        import wandb

        requested_mode = os.environ.get("WANDB_MODE", "online")
        is_online = requested_mode in ("online", "shared", "run") and _is_logged_in()
        if not is_online:
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # offline means that nothing is sent
        # Capturing the console would upload each redraw of the progress bar.
        common_settings = {"console": "off", "quiet": True, "finish_timeout": FINISH_TIMEOUT_SECONDS}
        self._first_new_step = self._last_logged_step + 1
        self._offline_directory = None
        self._is_shared_mode = requested_mode == "shared"
        if is_online:
            try:
                self._open_online_run(common_settings)
            except wandb.Error as error:
                log.warning(f"W&B cannot be reached, so it logs offline: {summarize_error(error)}")
                wandb.teardown()  # its service process still holds the run's id
        if self._run is None:
            settings = wandb.Settings(**common_settings, silent=True)
            self._run = wandb.init(**self._init_options, mode="offline", resume="allow", settings=settings)
            self._offline_directory = Path(self._run.sync_dir)
            self._is_shared_mode = False
            log.info(f"W&B is offline. To upload later: wandb sync {self._offline_directory}")
        elif self._is_shared_mode:
            self._run.define_metric("*", step_metric=SHARED_MODE_STEP_KEY)
        else:
            self._first_new_step = self._run.summary.get("_step", -1) + 1  # run.step is 0 even when resumed

    def _open_online_run(self, settings: dict[str, Any]) -> None:
        import wandb

        options = self._init_options
        if not self._has_destination:
            options = options | {"config": _strip_directories(options["config"])}
            settings = settings | NO_METADATA_SETTINGS
        online_settings = wandb.Settings(**settings, init_timeout=INIT_TIMEOUT_SECONDS)
        self._run = wandb.init(**options, resume="allow", settings=online_settings)
        if self._has_destination:
            log.info(f"W&B is online, and gets the metrics, the config and sample images of the data: {self._run.url}")
        else:
            log.info("W&B is online, and gets no images or paths. To send sample images too, add --wandb.project NAME.")

    def _reopen_run(self) -> Path | None:
        """Send the backlog through a new service. Return the truncated offline directory that this replaces, if any."""
        _discard_service()
        truncated_directory = self._offline_directory
        self._open_run()
        for entry in self._backlog:
            with suppress(Exception):  # the entry that failed before, with a warning, may fail again
                self._send_entry(entry)
        return truncated_directory

    def _log_values(self, create_values: Callable[[], Mapping[str, Any]], step: int | None) -> None:
        entry = _BacklogEntry(step, time.monotonic(), create_values)
        self._backlog.append(entry)
        if self._run:
            while not self._offline_directory and self._backlog[0].time < entry.time - BACKLOG_SECONDS:
                self._backlog.popleft()
            with self._suppress_failure():
                self._send_entry(entry)

    def _send_entry(self, entry: _BacklogEntry) -> None:
        if entry.step is not None and entry.step < self._first_new_step:
            return
        if self._is_shared_mode:
            self._run.log({**entry.create_values(), SHARED_MODE_STEP_KEY: entry.step})
        else:
            self._run.log(dict(entry.create_values()), step=entry.step)

    def _upload_checkpoints(self, checkpoints: list[Path]) -> None:
        for path in filter(Path.exists, checkpoints):
            try:
                artifact = self._run.log_artifact(path, f"model-{self._run.id}", "model", aliases=[path.stem])
                if not self._offline_directory:
                    artifact.wait(UPLOAD_TIMEOUT_SECONDS)
            except Exception as error:  # the run must still be finished
                log.warning(
                    f"{path} was not uploaded to W&B: {summarize_error(error)}\nUpload it with `wandb artifact put`."
                )

    @contextmanager
    def _suppress_failure(self) -> Iterator[None]:
        """Log any failure of W&B's service process or server, and continue without the run."""
        try:
            yield
        except Exception as error:
            log.warning(
                f"W&B has stopped: {summarize_error(error)}\nThe job continues. Follow it in the run's metrics.csv."
            )
            self._run = None


class WandbLoggerAdapter:
    """Gives a user's own WandbLogger the run's id, and keeps a dead W&B service from preventing the checkpoint.

    Its methods take the same arguments as those of ResilientWandbLogger.
    """

    def __init__(self, logger: WandbLogger) -> None:
        self.logger = logger
        self._run: Any = None

    def start_run(self, run_id: str, config: dict[str, Any], last_logged_step: int) -> None:
        """Open the logger's run, or raise RunError."""
        import wandb

        was_id_set = "WANDB_RUN_ID" in os.environ
        os.environ.setdefault("WANDB_RUN_ID", run_id)  # the logger's own `id` overrides it
        try:
            self._run = self.logger.experiment
        except wandb.Error as error:
            raise RunError(f"trainer.logger cannot start W&B: {summarize_error(error)}") from error
        finally:
            if not was_id_set:
                del os.environ["WANDB_RUN_ID"]
        original_log_metrics = self.logger.log_metrics

        def log_metrics(*args: Any, **kwargs: Any) -> None:
            with suppress(ConnectionError):
                original_log_metrics(*args, **kwargs)

        self.logger.log_metrics = log_metrics  # type: ignore[method-assign]  # images and tables pass through it too

    def finish_run(self, exit_code: int, checkpoints: list[Path]) -> None:
        """Finish the logger's run, or log a warning if its service has died."""
        if self._run is None:
            return
        try:
            self._run.status()
            _finish_with_exit_code(self._run, exit_code)
        except Exception as error:
            log.warning(f"W&B has stopped: {summarize_error(error)}\nFor the last rows, see the run's metrics.csv.")
            _discard_service()


def _strip_directories(value: Any) -> Any:
    """Return a config with only the last component of each absolute path."""
    if isinstance(value, dict):
        return {key: _strip_directories(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_directories(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _finish_with_exit_code(run: Any, exit_code: int) -> None:
    """W&B marks a run with any exit code but 0 as failed, unless it is KILLED_EXIT_CODE or the run is preempting."""
    if exit_code == 128 + signal.SIGINT:
        exit_code = KILLED_EXIT_CODE
    elif exit_code > 128:
        run.mark_preempting()
    run.finish(exit_code)


def _discard_service() -> None:
    """Discard a service that may be dead, which W&B would otherwise try to close at exit, with a traceback."""
    import wandb

    with suppress(Exception, SystemExit):  # W&B passes on the service's exit code
        wandb.teardown()
    wandb.run = None  # only a clean finish resets it, and until then W&B does not log in again


def _is_logged_in() -> bool:
    import wandb

    with suppress(wandb.Error):
        return bool(wandb.login(prompt=False, verify=False))
    return False
