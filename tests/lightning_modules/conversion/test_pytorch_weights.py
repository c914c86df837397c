"""Converting files with the key names of the PyTorch reference implementations."""

import os
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import save_legacy

from lightning_modules import FUNIT, MUNIT, BeautyGAN, CycleGAN
from lightning_modules.checkpointing.loading import load_model
from lightning_modules.inference import Translator

IMAGE = Image.effect_noise((32, 32), 40)


def list_parameter_keys(layer_names):
    return [f"{layer}.{parameter}" for layer in layer_names for parameter in ("weight", "bias")]


def rename_state_dict(network, keys):
    return dict(zip(keys, network.state_dict().values(), strict=True))


def load_converted_state_dict(path):
    return load_model(Path(path)).averaged_generator.state_dict()


def to_funit_format(generator):
    residual_layers = [f"model.{block}.model.{layer}.conv" for block in (0, 1) for layer in (0, 1)]
    decoder_tail = torch.nn.Sequential(generator.upsamplers, generator.to_image)
    modules = {
        "mlp.model": (generator.mlp, ["0.fc", "1.fc", "2.fc"]),
        "dec.model.0": (generator.adaptive_blocks, residual_layers),
        "dec.model": (decoder_tail, [f"{index}.conv" for index in (2, 4, 6, 7)]),
        "enc_class_model.model": (generator.class_encoder, [*(f"{index}.conv" for index in range(5)), "6"]),
        "enc_content.model": (
            generator.content_encoder,
            [*(f"{index}.conv" for index in range(4)), *(f"4.{layer}" for layer in residual_layers)],
        ),
    }
    state_dict = {"dec.model.0.model.0.model.0.norm.running_mean": torch.zeros(3)}
    for prefix, (module, layers) in modules.items():
        state_dict |= rename_state_dict(module, list_parameter_keys(f"{prefix}.{layer}" for layer in layers))
    return {"gen": {key: 0 * tensor for key, tensor in state_dict.items()}, "gen_test": state_dict}


def to_beautygan_format(generator):
    modules = {
        "Branch_0": generator.from_source,
        "Branch_1": generator.from_reference,
        "branch_1": generator.to_made_up,
        "branch_2": generator.to_cleaned,
    }
    for index, layer in enumerate(generator.trunk):
        is_residual_block = 3 <= index <= 8
        modules[f"main.{index}.main" if is_residual_block else f"main.{index}"] = layer
    return {
        f"{prefix}.{key}": tensor for prefix, module in modules.items() for key, tensor in module.state_dict().items()
    }


@pytest.mark.parametrize(
    ("name", "build_generator", "to_reference_format", "fit_options"),
    [
        ("funit", lambda: FUNIT([], width=4).generator, to_funit_format, []),
        ("beautygan", lambda: BeautyGAN(width=4).generator, to_beautygan_format, ["--model.perceptual_weight=0"]),
    ],
    ids=["FUNIT", "BeautyGAN"],
)
def test_convert_writes_a_checkpoint_for_prediction_and_warm_start(
    name, build_generator, to_reference_format, fit_options, cli, data_root
):
    generator = build_generator()
    save_legacy(to_reference_format(generator), "reference.pt")
    cli("convert", "--input=reference.pt", "--output=model.ckpt")
    torch.testing.assert_close(load_converted_state_dict("model.ckpt"), generator.state_dict(), check_stride=False)
    assert load_model(Path("model.ckpt")).labels == []
    assert Translator("model.ckpt", align=False)(IMAGE, reference=IMAGE).width in (128, 256)
    printed = cli(
        "fit",
        f"--config=configs/{name}.yaml",
        f"--data.root={data_root}",
        "--init_from=model.ckpt",
        "--model.width=4",
        "--model.discriminator_width=4",
        "--data.image_size=32",
        "--data.batch_size=2",
        "--trainer.max_steps=1",
        "--trainer.limit_val_batches=0",
        *fit_options,
    )
    assert "Reinitialized: the discriminator." in printed


def test_convert_gives_cyclegan_only_the_directions_that_have_a_file(cli):
    generators = CycleGAN(width=2, blocks=2).generator
    residual_layers = [f"{block}.conv_block.{layer}" for block in (10, 11) for layer in (1, 5)]
    keys = list_parameter_keys(f"model.{layer}" for layer in ["1", "4", "7", *residual_layers, "12", "15", "19"])
    # A is converted before B's file exists. B is converted together with A.
    for domain, generator in zip("AB", generators.values(), strict=True):
        state_dict = {"model.2.running_mean": torch.zeros(2)} | rename_state_dict(generator, keys)
        torch.save(state_dict, f"net_G_{domain}.pth")
        cli("convert", f"--input=net_G_{domain}.pth", f"--output={domain}.ckpt")
    torch.testing.assert_close(load_converted_state_dict("B.ckpt"), generators.state_dict())
    Image.new("RGB", (8, 8)).save("in.png")
    printed = cli("predict", "--ckpt_path=A.ckpt", "--input=in.png", "--output=.", "--direction=BtoA", code=1)
    assert "no direction" in printed


def test_convert_reorders_munit_weights(cli):
    autoencoders = MUNIT(width=2, blocks=1, style_size=3, mlp_width=4).generator
    residual_layers = [f"model.0.model.{index}.conv" for index in (0, 1)]
    keys = list_parameter_keys(
        [
            *(f"enc_content.model.{index}.conv" for index in range(3)),
            *(f"enc_content.model.3.{layer}" for layer in residual_layers),
            *(f"enc_style.model.{index}.conv" for index in range(5)),
            "enc_style.model.6",
            *(f"mlp.model.{index}.fc" for index in range(3)),
            *(f"dec.model.0.{layer}" for layer in residual_layers),
        ]
    )
    for index in (2, 4):
        keys += [f"dec.model.{index}.{suffix}" for suffix in ("norm.gamma", "norm.beta", "conv.weight", "conv.bias")]
    keys += list_parameter_keys(["dec.model.5.conv"])
    reference_order = [key for module in ("enc_style", "enc_content", "dec", "mlp") for key in keys if module in key]
    checkpoint = {}
    for domain, autoencoder in autoencoders.items():
        state_dict = rename_state_dict(autoencoder, keys)
        checkpoint[domain] = {key: state_dict[key] for key in reference_order}
    torch.save(checkpoint, "gen.pt")
    cli("convert", "--input=gen.pt", "--output=model.ckpt")
    torch.testing.assert_close(load_converted_state_dict("model.ckpt"), autoencoders.state_dict())


class CodePayload:
    """Creates a directory when it is unpickled."""

    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("content", "expected"), [({"gen": CodePayload()}, "more than tensors"), ({"dis": {}}, "is not a generator")]
)
def test_convert_rejects_other_files_without_running_code(content, expected, cli):
    save_legacy(content, "other.pt")
    printed = cli("convert", "--input=other.pt", "--output=model.ckpt", code=1)
    assert "other.pt" in printed
    assert expected in printed
    assert [path.name for path in Path().iterdir()] == ["other.pt"]
