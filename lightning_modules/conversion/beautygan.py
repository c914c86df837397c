"""Converting a generator saved by wtjiang98/BeautyGAN_pytorch."""

from lightning_modules.beautygan import BeautyGAN
from lightning_modules.conversion.state_dicts import StateDict, drop_running_statistics

# The reference implementation's submodule names → ours
MODULE_NAMES = {
    "Branch_0": "from_source",
    "Branch_1": "from_reference",
    "main": "trunk",
    "branch_1": "to_made_up",
    "branch_2": "to_cleaned",
}


def convert_beautygan(state_dict: StateDict) -> BeautyGAN:
    """Build a model of the size of `state_dict`, and load the weights into its EMA generator."""
    converted = {}
    for key, tensor in drop_running_statistics(state_dict).items():
        module_name, _, suffix = key.partition(".")
        converted[f"{MODULE_NAMES[module_name]}.{suffix.replace('main.', '')}"] = tensor
    block_count = sum(key.endswith(".main.0.weight") for key in state_dict)
    model = BeautyGAN(width=len(state_dict["Branch_0.0.weight"]), blocks=block_count)
    model.averaged_generator.load_state_dict(converted)
    return model
