"""Loading the optional pretrained networks, such that all ranks agree on which are available."""

import logging
from collections.abc import Callable

import torch
from torch import nn

from lightning_modules.evaluation.options import Evaluation
from lightning_modules.training.distributed import collectives
from networks.pretrained.weight_files import WeightsError

log = logging.getLogger(__name__)

LOAD_FAILED_REASON = "Its pretrained weights could not be loaded. Run `prepare` on a node with network access."
DISABLED_REASON = "It was skipped, because evaluation.backbone is null."


class PretrainedLoader:
    """Loads pretrained networks onto a device, and records why any is unavailable.

    Attributes:
        missing: The reason for each unavailable network, by its key in the report's `missing` section.
    """

    def __init__(self, options: Evaluation, device: torch.device) -> None:
        self.options = options
        self.device = device
        self.missing: dict[str, str] = {}

    def load_network[Network: nn.Module](
        self, key: str, factory: Callable[[Evaluation], Network | None]
    ) -> Network | None:
        """Load a network on every rank. This is a collective operation.

        Args:
            key: What is missing from the report without the network, such as "FID".
            factory: Builds the network, returns None if the options disable it, or raises WeightsError.

        Returns:
            The network, or None on all ranks if it is disabled or if any rank failed to load it.
        """
        network = None
        local_error = None
        try:
            network = factory(self.options)
        except WeightsError as error:
            local_error = str(error)
        if message := gather_first_error(local_error):
            log.info(message)  # it contains local paths, which must stay out of the report
            self.missing[key] = LOAD_FAILED_REASON
            return None
        if network is None:
            self.missing[key] = DISABLED_REASON
            return None
        return network.to(self.device).to(memory_format=torch.channels_last)


def gather_first_error(message: str | None) -> str | None:
    """Return the error message of the lowest rank that has one, or None. This is a collective operation."""
    return next(filter(None, collectives.all_gather_object(message)), None)
