"""The options under `evaluation`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from datamodules.utils.validation import check_minimum
from lightning_modules.errors import RunError

STANDARD_INCEPTION = "inception"  # the value of `backbone` that selects the network of published FID scores
CNN_CLASSIFIER = "small"  # the value of `judge` that selects a CNN trained from scratch
DINOV2 = "vit_small_patch14_dinov2.lvd142m"

DEFAULT_GPU_SAMPLES = 20_000
DEFAULT_CPU_SAMPLES = 250
QUICK_MAX_SAMPLES = 96
QUICK_MAX_CLASSIFIER_STEPS = 300
QUICK_CLASSIFIER_IMAGE_SIZE = 32


@dataclass
class Evaluation:
    """Options of `test` and `validate`. A checkpoint stores the values that its run was given.

    Args:
        samples: Maximum number of inputs to translate. By default, 20,000 on a GPU and 250 on a CPU.
        shots: Each number of reference images (K) at which few-shot translation is evaluated.
        batch_size: Number of inputs in a batch on one device. Scores do not depend on it.
        seed: Seed for sampling the inputs and references, and for fitting the classifiers.
        judge: The evaluation classifier: a timm model, whose frozen features get a linear probe, or "small" to train
            a CNN from scratch, with no download.
        judge_weights: Local weights file for that timm model, instead of the download.
        judge_examples: Number of real images with each label, and without it, on which a linear probe is fitted.
        judge_steps: Number of training steps of the small CNN, at a batch size of 64.
        judge_size: Input image size of the classifier. By default 112, or data.image_size for the small CNN.
        backbone: Feature extractor for FID and KID: "inception" (the standard), a timm model, or null to skip FID, KID,
            DIPD and diversity.
        backbone_weights: Local weights file for the backbone, instead of the download.
        backbone_size: Input image size of a timm backbone and of DIPD's VGG16. By default, their pretraining size.
        vgg_weights: Local file of torchvision's VGG16 weights for DIPD and diversity, instead of the download.
    """

    samples: int | None = None
    shots: list[int] = field(default_factory=lambda: [1, 5, 10, 15, 20])
    batch_size: int = 16
    seed: int = 0
    judge: str = DINOV2
    judge_weights: str | None = None
    judge_examples: int = 100
    judge_steps: int = 4000
    judge_size: int | None = None
    backbone: str | None = STANDARD_INCEPTION
    backbone_weights: str | None = None
    backbone_size: int | None = None
    vgg_weights: str | None = None

    def __post_init__(self) -> None:
        check_minimum("evaluation", 0, seed=self.seed)
        check_minimum("evaluation", 1, samples=self.samples, batch_size=self.batch_size, judge_steps=self.judge_steps)
        check_minimum("evaluation", 2, judge_examples=self.judge_examples)
        check_minimum("evaluation", 16, judge_size=self.judge_size)
        check_minimum("evaluation", 32, backbone_size=self.backbone_size)
        if min(self.shots, default=0) < 1:
            raise RunError(f"evaluation.shots must be a non-empty list of integers of at least 1, not {self.shots}.")

    @property
    def classifier_name(self) -> str:
        """The classifier's name in reports. It includes the stem of a local weights file."""
        return f"{self.judge}_{Path(self.judge_weights).stem}" if self.judge_weights else self.judge

    def get_sample_limit(self, device_type: str) -> int:
        """Return `samples`, or its default for that type of device."""
        return self.samples or (DEFAULT_CPU_SAMPLES if device_type == "cpu" else DEFAULT_GPU_SAMPLES)

    def to_quick_options(self) -> Self:
        """Return the reduced options for validation during `fit`.

        They need no download. They also avoid the test's classifier, whose scores would be biased in favor of a
        checkpoint that it selected itself.
        """
        return replace(
            self,
            samples=min(self.samples or QUICK_MAX_SAMPLES, QUICK_MAX_SAMPLES),
            seed=self.seed + 1,
            judge=CNN_CLASSIFIER,
            judge_weights=None,
            judge_steps=min(self.judge_steps, QUICK_MAX_CLASSIFIER_STEPS),
            judge_size=QUICK_CLASSIFIER_IMAGE_SIZE,
            backbone=None,
        )
