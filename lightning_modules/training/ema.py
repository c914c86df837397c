"""The exponential moving average (EMA) of a network's weights."""

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class EmaUpdater:
    """Averages the floating-point parameters and buffers of `network` into `ema_network`.

    It holds references to their tensors, so create it after both have reached their device and dtype.
    """

    def __init__(self, network: nn.Module, ema_network: nn.Module) -> None:
        self._tensors = _get_float_tensors(network)
        self._ema_tensors = _get_float_tensors(ema_network)

    def update(self, step: int, max_decay: float) -> None:
        """Add the weights after the zero-based `step` to the average."""
        # The decay warms up, or a short run's average would be mostly the random initialization.
        decay = min(max_decay, step / (step + 9))
        get_ema_multi_avg_fn(decay)(self._ema_tensors, self._tensors, None)


def _get_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
