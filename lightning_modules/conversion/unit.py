"""Converting generators saved by NVlabs/MUNIT, which also trains UNIT."""

import re

from lightning_modules.conversion.state_dicts import StateDict, drop_running_statistics, load_in_order
from lightning_modules.munit import MUNIT
from lightning_modules.unit import UNIT

# The submodule names in NVlabs/MUNIT, in the order of our autoencoders' state_dict
MODULE_ORDER = ("enc", "enc_content", "enc_style", "mlp", "dec")


def convert_unit(state_dict_a: StateDict, state_dict_b: StateDict) -> UNIT | MUNIT:
    """Build a UNIT, or a MUNIT if the weights include an MLP, and load each domain's EMA autoencoder."""
    first_conv_of_block = re.compile(r"dec\.model\.0\.model\.\d+\.model\.0\.conv\.weight")
    block_count = sum(bool(first_conv_of_block.fullmatch(key)) for key in state_dict_a)
    model: UNIT | MUNIT
    if "mlp.model.0.fc.weight" in state_dict_a:
        mlp_width, style_size = state_dict_a["mlp.model.0.fc.weight"].shape
        model = MUNIT(len(state_dict_a["enc_content.model.0.conv.weight"]), block_count, style_size, mlp_width)
    else:
        model = UNIT(len(state_dict_a["enc.model.0.conv.weight"]), block_count)
    for autoencoder, state_dict in zip(model.averaged_generator.values(), (state_dict_a, state_dict_b), strict=True):
        keys = sorted(drop_running_statistics(state_dict), key=lambda key: MODULE_ORDER.index(key.partition(".")[0]))
        load_in_order(autoencoder, [state_dict[key] for key in keys])
    return model
