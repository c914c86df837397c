"""Loading the state dict of a PyTorch reference implementation, whose keys differ from ours."""

import re
from collections.abc import Iterable

from torch import Tensor, nn

StateDict = dict[str, Tensor]


class UnsupportedArchitectureError(Exception):
    """A recognized generator has an option that our network lacks. The message continues "The generator in FILE"."""


def drop_running_statistics(state_dict: StateDict) -> StateDict:
    """Remove the instance norms' running statistics, which early PyTorch versions saved but never used."""
    return {key: tensor for key, tensor in state_dict.items() if not re.search("running_|num_batches_tracked", key)}


def load_in_order(network: nn.Module, tensors: Iterable[Tensor]) -> None:
    """Load `tensors` by position, in the order of `network.state_dict()`.

    Raises:
        ValueError: If the number of tensors differs.
        RuntimeError: If a shape differs.
    """
    network.load_state_dict(dict(zip(network.state_dict(), tensors, strict=True)))
