import pytest

from datamodules.utils.errors import OptionError
from lightning_modules import FUNIT, STGAN, BeautyGAN, CycleGAN, ProjectedCycleGAN
from lightning_modules.errors import RunError

MODELS = {
    "stgan": lambda **options: STGAN(["a"], 16, 2, 2, discriminator_width=2, head_width=2, **options),
    "funit": lambda **options: FUNIT(["a"], 16, 2, 1, 1, 2, 2, 2, 2, **options),
    "beautygan": lambda **options: BeautyGAN(32, 2, 1, 2, **options),
    "cyclegan": lambda **options: CycleGAN(32, 2, 1, 2, **options),
    "projected": lambda **options: ProjectedCycleGAN(image_size=32, width=2, blocks=1, **options),
}


@pytest.mark.parametrize(
    ("model_name", "options", "loss", "weights"),
    [
        ("stgan", {"gradient_penalty": "none"}, "wasserstein", {}),
        ("stgan", {"gradient_penalty": "r1", "penalty_weight": 3}, "wasserstein", {"r1": 3}),
        ("funit", {"gradient_penalty": "r1_r2", "r1_weight": 2}, "hinge", {"r1": 2, "r2": 2}),
        ("funit", {"r1_weight": 2, "penalty_weight": 0}, "hinge", {"r1": 0}),
        ("funit", {"gradient_penalty": "wgan_gp"}, "hinge", {"penalty": 10}),
        ("beautygan", {"objective": "paper", "gradient_penalty": "r1"}, "logistic", {"r1": 1}),
        ("cyclegan", {"adversarial_loss": "wasserstein"}, "wasserstein", {"penalty": 10}),
    ],
)
def test_adversarial_options_override_the_defaults_of_the_paper(model_name, options, loss, weights):
    model = MODELS[model_name](**options)
    assert model.adversary.loss == loss
    assert {name: model.weights[name] for name in model.weights.keys() & {"penalty", "r1", "r2"}} == weights


@pytest.mark.parametrize(
    ("model_name", "options", "message"),
    [
        ("stgan", {"discriminator_augmentation": "ada"}, "Use --model.discriminator_augmentation fixed"),
        ("funit", {"discriminator_augmentation": "ada", "adversarial_loss": "wasserstein"}, "augmentation fixed"),
        ("funit", {"adversarial_loss": "lsgan"}, "model.adversarial_loss must be one of hinge, least_squares"),
        ("funit", {"penalty_interval": 0}, "model.penalty_interval must be at least 1"),
        ("funit", {"augmentation_probability": 1.5}, "model.augmentation_probability must be between 0 and 1"),
        ("funit", {"augmentation_probability": 0.5}, "no effect without --model.discriminator_augmentation"),
        ("funit", {"feature_adversarial_weight": 2}, "no effect without --model.feature_discriminator"),
        ("cyclegan", {"penalty_interval": 16}, "penalty_interval=16 has no effect without --model.gradient_penalty"),
        ("cyclegan", {"penalty_weight": 1}, "penalty_weight=1 has no effect without --model.gradient_penalty"),
        ("projected", {"gradient_penalty": "r1"}, "ProjectedCycleGAN does not support model.gradient_penalty"),
    ],
)
def test_adversarial_options_reject_a_conflict_by_name(model_name, options, message):
    with pytest.raises((RunError, OptionError), match=message):
        MODELS[model_name](**options)
