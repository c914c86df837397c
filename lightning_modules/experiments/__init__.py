"""What the commands do, callable from Python: starting, stopping, resuming, scoring and timing a run."""

from lightning_modules.experiments.config.loading import load_config
from lightning_modules.experiments.fitting import fit

__all__ = ["fit", "load_config"]
