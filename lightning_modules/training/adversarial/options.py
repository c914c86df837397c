"""The options of adversarial training, and their resolution against a model's defaults."""

from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple, Self, get_args

from datamodules.utils.validation import check_minimum
from lightning_modules.errors import RunError
from losses.adversarial import AdversarialLoss

GradientPenalty = Literal["none", "r1", "r1_r2", "wgan_gp"]
AugmentationMode = Literal["none", "fixed", "ada"]

# Each penalty's loss terms. The names are stored in metrics.csv.
PENALTY_TERMS: dict[GradientPenalty, tuple[str, ...]] = {
    "none": (),
    "r1": ("r1",),
    "r1_r2": ("r1", "r2"),
    "wgan_gp": ("penalty",),
}
WGAN_GP_WEIGHT = 10.0
FEATURE_DISCRIMINATOR_SIZE = 112  # a multiple of the patch sizes 14 and 16
ADA_RAMP_IMAGES = 100_000


class AdversarialDefaults(NamedTuple):
    """A model's own adversarial objective, which the options override.

    Attributes:
        loss: The default of `model.adversarial_loss`.
        penalty: The default of `model.gradient_penalty`.
        label_count: Length of the label vectors that the model passes to the feature discriminator, or 0 for none.
        r1_weight: The default of `model.penalty_weight` for r1 and r1_r2.
    """

    loss: AdversarialLoss
    penalty: GradientPenalty = "none"
    label_count: int = 0
    r1_weight: float = 1.0


@dataclass(frozen=True)
class AdversarialOptions:
    """The arguments of `GAN.__init__` with the same names, which it documents."""

    adversarial_loss: AdversarialLoss | None = None
    gradient_penalty: GradientPenalty | None = None
    penalty_weight: float | None = None
    penalty_interval: int = 1
    discriminator_augmentation: AugmentationMode = "none"
    augmentation_probability: float | None = None
    ada_ramp_images: int = ADA_RAMP_IMAGES
    feature_discriminator: str | None = None
    feature_discriminator_size: int = FEATURE_DISCRIMINATOR_SIZE
    feature_discriminator_weights: str | None = None
    feature_adversarial_weight: float = 1.0

    def __post_init__(self) -> None:
        _check_choice("adversarial_loss", self.adversarial_loss, get_args(AdversarialLoss))
        _check_choice("gradient_penalty", self.gradient_penalty, get_args(GradientPenalty))
        _check_choice("discriminator_augmentation", self.discriminator_augmentation, get_args(AugmentationMode))
        check_minimum("model", 0, penalty_weight=self.penalty_weight)
        check_minimum("model", 0, feature_adversarial_weight=self.feature_adversarial_weight)
        check_minimum("model", 1, penalty_interval=self.penalty_interval, ada_ramp_images=self.ada_ramp_images)
        check_minimum("model", 32, feature_discriminator_size=self.feature_discriminator_size)
        if not 0 <= (self.augmentation_probability or 0) <= 1:
            raise RunError(
                f"model.augmentation_probability must be between 0 and 1, not {self.augmentation_probability}."
            )

    def list_changed_names(self) -> list[str]:
        """Return the names of the options that differ from their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    def resolve_defaults(self, defaults: AdversarialDefaults) -> Self:
        """Return these options with the loss, the penalty and its weight filled in.

        Raises:
            RunError: If two options conflict, or one has no effect without another.
        """
        loss = self.adversarial_loss or defaults.loss
        penalty = self.gradient_penalty or defaults.penalty
        if loss == "wasserstein" and penalty == "none" and self.gradient_penalty is None:
            penalty = "wgan_gp"  # an unconstrained critic diverges
        if loss == "wasserstein" and self.discriminator_augmentation == "ada":
            raise RunError(
                "model.discriminator_augmentation=ada adapts to the sign of the scores, which is arbitrary with "
                "model.adversarial_loss=wasserstein.\nUse --model.discriminator_augmentation fixed, or another loss."
            )
        if penalty == "none":
            self._reject_options("--model.gradient_penalty r1, r1_r2 or wgan_gp", "penalty_interval")
            if defaults.penalty == "none":  # otherwise the weight may be the model's own
                self._reject_options("--model.gradient_penalty r1, r1_r2 or wgan_gp", "penalty_weight")
        if self.discriminator_augmentation == "none":
            self._reject_options("--model.discriminator_augmentation fixed or ada", "augmentation_probability")
        if self.discriminator_augmentation != "ada":
            self._reject_options("--model.discriminator_augmentation ada", "ada_ramp_images")
        if self.feature_discriminator is None:
            names = ("feature_discriminator_size", "feature_discriminator_weights", "feature_adversarial_weight")
            self._reject_options("--model.feature_discriminator TIMM_NAME", *names)
        weight = self.penalty_weight
        if weight is None:
            weight = WGAN_GP_WEIGHT if penalty == "wgan_gp" else defaults.r1_weight
        return replace(self, adversarial_loss=loss, gradient_penalty=penalty, penalty_weight=weight)

    def _reject_options(self, requirement: str, *names: str) -> None:
        if changed_names := [name for name in self.list_changed_names() if name in names]:
            name = changed_names[0]
            raise RunError(f"model.{name}={getattr(self, name)} has no effect without {requirement}.")


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise RunError(f"model.{name} must be one of {', '.join(choices)}, not {value}.")
