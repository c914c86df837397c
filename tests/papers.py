"""The papers' own configs, narrowed until they take seconds but still hold every kind of layer."""

from support import BASELINES, DATA_DIRECTORIES, build_fit_command

NARROWED = {
    "stgan": {"width": 4, "depth": 3, "discriminator_width": 4, "head_width": 16},
    # The first upsampler has 64 channels, from which it is folded; the second is direct.
    "funit": {"width": 16, "depth": 2, "blocks": 1, "discriminator_width": 4, "discriminator_stages": 2},
    "beautygan": {"width": 4, "blocks": 1, "discriminator_width": 4, "discriminator_depth": 1},
}


def build_paper_command(synthetic_root, name, directory, steps, *options):
    """Like `build_fit_command`, but on the paper's recipe. The baselines keep their small configs."""
    if name in BASELINES:
        return build_fit_command(synthetic_root, name, directory, steps, *options)
    narrowed = [f"--model.{option}={value}" for option, value in NARROWED[name].items()]
    if name == "beautygan":
        narrowed.append(f"--model.vgg_weights={synthetic_root}/random-vgg.pth")
    narrowed += ["--data.num_workers=0", "--trainer.accelerator=cpu", "--trainer.precision=32-true"]
    command = build_fit_command(
        synthetic_root, name, directory, steps, *narrowed, "--trainer.limit_val_batches=0", *options
    )
    return [argument.replace("configs/small/", "configs/") for argument in command]


PROJECTED = {
    "stgan": ["--config=configs/fast/stgan-cpu.yaml", "--model.depth=2"],
    "funit": ["--config=configs/fast/funit-cpu.yaml", "--model.depth=2", "--data.shots=1"],
    "beautygan": ["--config=configs/fast/beautygan-cpu.yaml", "--model.region_size=32"],
    "cyclegan": ["--config=configs/small/cyclegan.yaml", "--config=configs/overlays/cyclegan-projected.yaml"],
}


def build_projected_command(synthetic_root, efficientnet, name, directory, steps, *options):
    """A tiny `fit` of our model on frozen features for that paper's task."""
    narrowed = ["--model.width=4", "--model.discriminator_width=4", "--model.discriminator_size=32"]
    return [
        "fit",
        *PROJECTED[name],
        *narrowed,
        f"--model.feature_weights={efficientnet}",
        *_build_tiny_run_options(synthetic_root, name, directory, steps),
        *options,
    ]


def build_two_domain_command(synthetic_root, name, directory, steps, *options):
    """The paper's config, narrowed."""
    narrowed = ["--model.width=8", "--model.blocks=1", "--model.discriminator_width=4", "--model.discriminator_depth=2"]
    return [
        "fit",
        f"--config=configs/{name}.yaml",
        *narrowed,
        *_build_tiny_run_options(synthetic_root, name, directory, steps),
        *options,
    ]


def _build_tiny_run_options(synthetic_root, name, directory, steps):
    data = ["--data.image_size=32", "--data.batch_size=2", "--data.num_workers=0"]
    data += [f"--data.root={synthetic_root / DATA_DIRECTORIES.get(name, 'celeba')}"]
    if name not in DATA_DIRECTORIES:
        data.append("--data.domains=[Bangs]")
    trainer = ["--trainer.accelerator=cpu", "--trainer.precision=32-true", "--trainer.limit_val_batches=0"]
    return [*data, *trainer, f"--trainer.max_steps={steps}", f"--trainer.default_root_dir={directory}"]
