"""Converting a generator saved by NVlabs/FUNIT."""

from lightning_modules.conversion.state_dicts import StateDict, load_in_order
from lightning_modules.funit import FUNIT

_RESIDUAL_LAYER_NAMES = [f"model.{block}.model.{layer}.conv" for block in (0, 1) for layer in (0, 1)]
# The reference implementation's layer names, in the order of our generator's state_dict
LAYER_NAMES = [
    *(f"enc_content.model.{index}.conv" for index in range(4)),
    *(f"enc_content.model.4.{name}" for name in _RESIDUAL_LAYER_NAMES),
    *(f"enc_class_model.model.{index}.conv" for index in range(5)),
    "enc_class_model.model.6",
    *(f"mlp.model.{index}.fc" for index in range(3)),
    *(f"dec.model.0.{name}" for name in _RESIDUAL_LAYER_NAMES),
    *(f"dec.model.{index}.conv" for index in (2, 4, 6, 7)),
]


def convert_funit(state_dict: StateDict) -> FUNIT:
    """Build a model of the size of `state_dict`, and load the weights into its EMA generator.

    The file does not record the training classes, so the model has no labels.
    """
    tensors = [state_dict[f"{layer}.{parameter}"] for layer in LAYER_NAMES for parameter in ("weight", "bias")]
    mlp_width, code_size = state_dict["mlp.model.0.fc.weight"].shape
    model = FUNIT([], width=len(tensors[0]), code_size=code_size, mlp_width=mlp_width)
    load_in_order(model.averaged_generator, tensors)
    return model
