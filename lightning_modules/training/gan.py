"""The base class of all models: one training step of alternating discriminator and generator updates."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, Self, cast

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn

from datamodules.batches import Tensors, convert_batch, replace_tensors
from datamodules.utils.validation import check_minimum
from lightning_modules.checkpointing.module import CheckpointedModule
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError
from lightning_modules.training.acceleration.micro_batches import MicroBatchLimit, choose_micro_batch_size
from lightning_modules.training.acceleration.mode_selection import ExecutionModeSelector
from lightning_modules.training.adversarial.adversary import REAL_SIGN, Adversary
from lightning_modules.training.adversarial.options import (
    ADA_RAMP_IMAGES,
    FEATURE_DISCRIMINATOR_SIZE,
    AdversarialDefaults,
    AdversarialOptions,
    AugmentationMode,
    GradientPenalty,
)
from lightning_modules.training.distributed import collectives
from lightning_modules.training.distributed.step_sync import StepSync
from lightning_modules.training.ema import EmaUpdater
from lightning_modules.training.evaluation_loop import EvaluatedModule
from lightning_modules.training.image_grid import ImageGrid
from lightning_modules.training.loss_logger import LossLogger
from lightning_modules.training.objective import Losses, LossOutput, Objective, check_loss_terms, merge_loss_outputs
from lightning_modules.training.optimizers import (
    GradientClipping,
    LearningRateSchedule,
    OptimizerCallable,
    SchedulerCallable,
    convert_option_errors,
    create_schedules,
)
from lightning_modules.training.precision import check_precision
from lightning_modules.training.seeding import SeededBatch, append_sample_seeds, derive_seed
from lightning_modules.training.updater import NetworkUpdater
from losses.adversarial import AdversarialLoss

__all__ = ["GAN", "AdversarialDefaults", "Losses", "as_gan"]


class GAN[Batch: Tensors, Generator: nn.Module](CheckpointedModule, EvaluatedModule):
    """A GAN whose training step is every discriminator update, then one generator update, then the EMA update.

    A subclass sets `task`, passes its networks to `hold`, and implements the methods that raise NotImplementedError.
    Its loss functions must be pure (fixed shapes, no `.item()`, no branch on a tensor's value), because compiled mode
    traces them. They may draw from PyTorch's generator, which is seeded for each update.

    Attributes:
        adversary: Computes the adversarial terms that the options select. See `get_adversarial_defaults`.
        training_backbones: The timm names of the pretrained networks that the losses use.
        learning_rate: The base learning rate of `make_optimizer`.
        discriminator_updates: The number of discriminator updates in a step.
        batches_per_step: The number of batches that a step loads. Further updates reuse the last one.
        generator_first: Update the generator first. Its losses may then also return fields of the batch, such as
            fake images: see `hand_over`.
        weights: The weight of each loss term. The default is 1.
        images_per_step: The number of samples that a step loads, over all ranks.
        execution_mode: One line on how the gradients are computed and why, from the first step on.
    """

    training_backbones: tuple[str, ...] = ()
    path_options: ClassVar[tuple[str, ...]] = ("feature_discriminator_weights",)
    runtime_options = ("tuned", "micro_batch_size")
    learning_rate: float
    discriminator_updates = 1
    batches_per_step = 1
    generator_first = False

    def __init__(
        self,
        ema_decay: float = 0.999,
        tuned: bool | Literal["auto"] = "auto",
        micro_batch_size: int | None = None,
        discriminator_optimizer: OptimizerCallable | None = None,
        generator_optimizer: OptimizerCallable | None = None,
        discriminator_schedule: SchedulerCallable | None = None,
        generator_schedule: SchedulerCallable | None = None,
        adversarial_loss: AdversarialLoss | None = None,
        gradient_penalty: GradientPenalty | None = None,
        penalty_weight: float | None = None,
        penalty_interval: int = 1,
        discriminator_augmentation: AugmentationMode = "none",
        augmentation_probability: float | None = None,
        ada_ramp_images: int = ADA_RAMP_IMAGES,
        feature_discriminator: str | None = None,
        feature_discriminator_size: int = FEATURE_DISCRIMINATOR_SIZE,
        feature_discriminator_weights: str | None = None,
        feature_adversarial_weight: float = 1.0,
    ) -> None:
        """Store the options that all models share.

        Args:
            ema_decay: The decay per step of the generator's exponential moving average (EMA).
            tuned: Compile the losses and replay them as CUDA graphs; auto does so where it saves time.
            micro_batch_size: The most samples that a device processes at once. By default, as many as fit the GPU.
            discriminator_optimizer: A torch.optim class and its options, replacing the paper's optimizer and rate.
            generator_optimizer: The same, for the generator.
            discriminator_schedule: A torch.optim.lr_scheduler class, stepped once per step, replacing the paper's.
            generator_schedule: The same, for the generator.
            adversarial_loss: Replaces the paper's loss. relativistic is R3GAN's pairing loss.
            gradient_penalty: Replaces the paper's penalty. If the paper has none, wasserstein defaults to wgan_gp.
            penalty_weight: Weight of the gradient penalty. By default the paper's, or else 10 for wgan_gp and 1 for R1.
            penalty_interval: Apply the penalty in one of this many discriminator updates, with this many times its
                weight (lazy regularization).
            discriminator_augmentation: Augment the discriminator's inputs differentiably, with a fixed probability, or
                with one that rises while the discriminator overfits (ada).
            augmentation_probability: Of each transform. By default 0.5 for fixed. For ada it is the initial value, 0
                by default.
            ada_ramp_images: Number of training samples over which ada can change the probability by 1.
            feature_discriminator: A timm model, on whose frozen features a second discriminator is trained.
            feature_discriminator_size: Height and width to which that discriminator resizes an image.
            feature_discriminator_weights: A local file of that timm model's weights, to use instead of the download.
            feature_adversarial_weight: Weight of the generator's loss against that discriminator.
        """
        super().__init__()
        check_minimum("model", 1, micro_batch_size=micro_batch_size)
        if not 0 <= ema_decay <= 1:
            raise RunError(f"model.ema_decay must be between 0 and 1, not {ema_decay}.")
        self.save_hyperparameters()
        self.record_options()
        self.automatic_optimization = False
        self.ema_decay = ema_decay
        self.tuned = tuned
        self.micro_batch_size = micro_batch_size
        self.weights: dict[str, float] = {}
        self.images_per_step = 0
        self.execution_mode = ""
        self.schedules: list[LearningRateSchedule] = []
        self._loss_logger = LossLogger(self)
        self.step_sync = StepSync(self._loss_logger.record_step)
        self._clipping = GradientClipping()
        self._optimizer_factories = (discriminator_optimizer, generator_optimizer)
        self._scheduler_factories = (discriminator_schedule, generator_schedule)
        self._micro_batch_limit = MicroBatchLimit(micro_batch_size)
        self.updaters: list[NetworkUpdater[SeededBatch]] = []  # see `_create_updaters`
        self._adversarial_options = AdversarialOptions(
            adversarial_loss=adversarial_loss,
            gradient_penalty=gradient_penalty,
            penalty_weight=penalty_weight,
            penalty_interval=penalty_interval,
            discriminator_augmentation=discriminator_augmentation,
            augmentation_probability=augmentation_probability,
            ada_ramp_images=ada_ramp_images,
            feature_discriminator=feature_discriminator,
            feature_discriminator_size=feature_discriminator_size,
            feature_discriminator_weights=feature_discriminator_weights,
            feature_adversarial_weight=feature_adversarial_weight,
        )

    def hold(self, generator: Generator, discriminator: nn.Module) -> None:
        """Register the two networks, and create `adversary` and `averaged_generator`, the generator's EMA."""
        self.generator = generator
        self.discriminator = discriminator
        self.averaged_generator = copy.deepcopy(generator).requires_grad_(False).eval()
        self.adversary = self._create_adversary()
        self.weights = self.adversary.weights | self.weights
        if backbone_name := self._adversarial_options.feature_discriminator:
            self.training_backbones += (backbone_name,)
        # On every device type, so that a checkpoint's optimizer state has the weights' layout wherever it is loaded.
        self.to(memory_format=torch.channels_last)

    def get_adversarial_defaults(self) -> AdversarialDefaults | None:
        """Return the paper's objective, if the losses use `adversary`. With None, its options are rejected."""
        return None

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        """Return one network's optimizer: Adam at `learning_rate`, with the betas that most of these papers use."""
        return torch.optim.Adam(parameters, self.learning_rate, betas=(0.5, 0.999), fused=True)

    def discriminator_losses(self, batch: Batch) -> Losses:
        """Return the discriminator's unweighted scalar loss terms, by name.

        Args:
            batch: Its images are floats in [−1, 1], of shape (batch, ..., 3, H, W).
        """
        raise NotImplementedError

    def generator_losses(self, batch: Batch) -> Losses:
        """Return the generator's unweighted scalar loss terms, by name. See `discriminator_losses`.

        With `generator_first`, the result may also hold fields of the batch, of shape (batch, ...), for `hand_over`.
        """
        raise NotImplementedError

    def compute_fake_losses(self, batch: Batch, source: Tensor, fake: Tensor) -> Losses:
        """Return a subclass's additional generator terms. Each built-in `generator_losses` calls this with its fakes.

        Args:
            batch: The argument of `generator_losses`.
            source: The generator's inputs, (batch, 3, H, W). A model with two directions concatenates them, so the
                first dimension is twice the batch size.
            fake: The translation of each input, in the same shape.
        """
        return {}

    def preview(self, batch: Batch) -> ImageGrid:
        """Return a grid of the EMA generator's outputs for a few samples from `prepare_batch`."""
        raise NotImplementedError

    def get_learning_rate_factor(self, step: int) -> float:
        """Return the multiple of the base learning rate to use at the zero-based `step`."""
        return 1.0

    def training_batch(self, batch: Any) -> Batch:
        """Return a loader's batch, with a field allocated for each of the generator's auxiliary outputs."""
        return batch

    def hand_over(self, outputs: dict[str, Tensor], batch: Batch, step: int) -> dict[str, Tensor]:
        """Return the batch fields for the discriminator's update. This is not traced, so it may keep state.

        Args:
            outputs: The generator's auxiliary outputs, each of shape (batch, ...).
            batch: The batch of the generator's update.
            step: The zero-based step.
        """
        return outputs

    def load_frozen_networks(self) -> None:
        """Load the pretrained networks that only the losses need."""
        self.adversary.load_backbone()

    def prepare_batch(self, batch: Batch) -> Batch:
        """Move a loader's batch to this model's device, and convert its images to (..., 3, H, W) in [−1, 1]."""
        weight = next(self.averaged_generator.parameters())
        return convert_batch(replace_tensors(batch, [tensor.to(weight.device) for tensor in batch]), weight.dtype)

    @property
    def interrupted(self) -> bool:
        """Whether all ranks have agreed to stop for a signal."""
        return "stop" in self.step_sync.agreed

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.averaged_generator.eval()
        return self

    def configure_callbacks(self) -> list[Callback]:
        """Take over gradient clipping. This is the only hook before Lightning rejects it under manual optimization."""
        if self.trainer.gradient_clip_val:
            algorithm = self.trainer.gradient_clip_algorithm
            self._clipping = GradientClipping(self.trainer.gradient_clip_val, algorithm and algorithm.value)
            self.trainer.gradient_clip_val = None
        return []

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.step_sync = StepSync(self._loss_logger.record_step)  # an earlier fit may have left a stop request
            check_precision(self.trainer.precision)
            self.load_frozen_networks()
            self.adversary.load_backbone()  # an override need not call super()
            if self.trainer.precision == "64-true":
                self.double()  # Lightning does this only after it has loaded a checkpoint, and so rounded it
            self.to(memory_format=torch.channels_last)  # the frozen networks too

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        networks: list[nn.Module] = [self._group_discriminators(), self.generator]
        with convert_option_errors("optimizer"):
            return [
                (create_optimizer or self.make_optimizer)(network.parameters())
                for create_optimizer, network in zip(self._optimizer_factories, networks, strict=True)
            ]

    def on_train_start(self) -> None:
        self.train()
        self._loss_logger.start_interval(self.global_step)
        collectives.drop_ddp_wrapper(self.trainer)
        collectives.check_replicas(self.named_parameters(), self.global_step)
        self.schedules = create_schedules(self.trainer, self._scheduler_factories, self.get_learning_rate_factor)
        if self._data:
            self.trained_on = self.trained_on.with_data(self._data)
            self.preprocessing = self._data.get_preprocessing()
        self._ema_updater = EmaUpdater(self.generator, self.averaged_generator)

    def training_step(self, batches: list[Batch]) -> None:
        batches = [self.training_batch(batch) for batch in self._to_step_batches(batches)]
        if not self.updaters:
            self.updaters = self._create_updaters(batches[0])
        step = self.global_step
        self.images_per_step = len(batches) * len(batches[0][0]) * self.trainer.world_size
        for schedule in self.schedules:
            schedule.set_step(step)

        if self.generator_first:
            generator_output = self._update_generator_first(batches, step)
            discriminator_output = self._update_discriminator(batches, step)
        else:
            discriminator_output = self._update_discriminator(batches, step)
            generator_output = self._update_generator(_get_update_batch(batches, self.discriminator_updates), step)
        outputs = {"discriminator": discriminator_output, "generator": generator_output}
        check_loss_terms(type(self).__name__, outputs.values(), self.weights)

        collectives.average_batch_norm_statistics(self.generator)
        self._ema_updater.update(step, self.ema_decay)
        terms = {f"{network}/{name}": x for network, output in outputs.items() for name, x in output.terms.items()}
        if self.adversary.augmentation is not None:
            terms["augmentation/probability"] = self.adversary.augmentation.probability
        self.step_sync.push_step(step + 1, terms)

    def on_train_end(self) -> None:
        self.step_sync.flush_steps()

    def on_validation_start(self) -> None:
        self.step_sync.flush_steps()  # so that the losses are logged before the scores

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if self._clipping.gradient_clip_val:  # the option belongs to this Trainer, not to the model
            self.trainer.gradient_clip_val = self._clipping.gradient_clip_val
            self._clipping = GradientClipping()
        self.updaters = []
        self.zero_grad()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the training step's own state."""
        self.step_sync.flush_steps()
        super().on_save_checkpoint(checkpoint)
        entries = cast(Checkpoint, checkpoint)
        entries["unlogged_terms"] = dict(self._loss_logger.unlogged_sums)
        entries["micro_batch_size"] = self._micro_batch_limit.size
        options = {name: getattr(self.trainer, name) for name in ("max_steps", "log_every_n_steps", "precision")}
        entries["trainer_options"] = self._clipping._asdict() | entries.get("trainer_options", {}) | options

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the training step's own state."""
        super().on_load_checkpoint(checkpoint)
        entries = cast(Checkpoint, checkpoint)
        self._loss_logger.unlogged_sums = Counter(entries.get("unlogged_terms"))
        configured_size = entries["hyper_parameters"].get("micro_batch_size")
        self._micro_batch_limit = MicroBatchLimit(entries.get("micro_batch_size", configured_size), has_trained=True)

    def _create_adversary(self) -> Adversary:
        defaults = self.get_adversarial_defaults()
        if defaults is None and (names := self._adversarial_options.list_changed_names()):
            raise RunError(
                f"{type(self).__name__} does not support model.{names[0]}, because it computes its own adversarial "
                "loss.\nRemove that option, or train a paper's model or a baseline: see docs/how-to.md."
            )
        return Adversary(self._adversarial_options, defaults or AdversarialDefaults("hinge"))

    def _group_discriminators(self) -> nn.Module:
        """Return the networks that the discriminator's optimizer trains: the model's own, and the feature heads."""
        return nn.ModuleList([self.discriminator, self.adversary])

    def _update_discriminator(self, batches: list[Batch], step: int) -> LossOutput:
        outputs = []
        for index in range(self.discriminator_updates):
            update_index = step * self.discriminator_updates + index
            applies_penalty = update_index % self.adversary.options.penalty_interval == 0
            updater = self.updaters[0 if applies_penalty else 2]
            batch = self._seed_update(updater, _get_update_batch(batches, index), step, index)
            # Lightning adds each step of its optimizer wrappers to global_step, so this steps the unwrapped optimizer.
            terms, auxiliary = self._update_network(updater, batch, updater.optimizer.step)
            if (augmentation := self.adversary.augmentation) and augmentation.is_adaptive:
                terms[REAL_SIGN] = augmentation.adapt_probability(auxiliary.pop(REAL_SIGN), update_index)
            outputs.append(LossOutput(terms, auxiliary))
        return merge_loss_outputs(outputs)

    def _update_generator(self, batch: Batch, step: int) -> LossOutput:
        wrapped_optimizer = self.optimizers()[1]  # type: ignore[index]
        updater = self.updaters[1]
        seeded_batch = self._seed_update(updater, batch, step, self.discriminator_updates)
        return self._update_network(updater, seeded_batch, wrapped_optimizer.step)

    def _seed_update(self, updater: NetworkUpdater[SeededBatch], batch: Batch, step: int, index: int) -> SeededBatch:
        """Set the `random_seed` of the step's update number `index`, and return its batch with the samples' seeds."""
        update_seed = derive_seed(self._data.seed if self._data else 0, step, index)
        updater.random_seed = derive_seed(update_seed, self.global_rank)
        return append_sample_seeds(batch, update_seed, self.global_rank)

    def _update_generator_first(self, batches: list[Batch], step: int) -> LossOutput:
        """Update the generator, and move its auxiliary outputs into `batches` for the discriminator."""
        terms, auxiliary = self._update_generator(batches[0], step)
        for name, tensor in self.hand_over(auxiliary, batches[0], step).items():
            for batch in batches:
                getattr(batch, name).copy_(tensor)  # in place, because a compiled graph expects these strides
        return LossOutput(terms, {})

    def _update_network(
        self, updater: NetworkUpdater[SeededBatch], batch: SeededBatch, step_optimizer: Callable[[], object]
    ) -> LossOutput:
        terms, auxiliary = updater.backward(batch)
        collectives.all_reduce_mean(updater.gradient_buffer)
        gradient_norm = torch.linalg.vector_norm(updater.gradient_buffer)
        self._clipping.clip_gradients(updater.gradient_buffer, gradient_norm)
        step_optimizer()
        return LossOutput(terms | {"gradient_norm": gradient_norm}, auxiliary)

    def _create_updaters(self, batch: Batch) -> list[NetworkUpdater[SeededBatch]]:
        """Return the updaters, with a micro-batch size and an execution mode selected on `batch`.

        Returns:
            The discriminator's, the generator's and, with lazy regularization, the discriminator's without the penalty.
        """
        weights = self.adversary.weights | self.weights  # a subclass may have assigned its own after `hold`

        def create_objective(
            network: nn.Module, compute_losses: Callable[[Batch], Losses], applies_penalty: bool = True
        ) -> Objective[SeededBatch]:
            compute_seeded_losses = self.adversary.bind_losses(compute_losses, type(batch), applies_penalty)
            return Objective(self, network, compute_seeded_losses, weights, self.trainer.precision == "bf16-mixed")

        discriminators = self._group_discriminators()
        discriminator_optimizer, generator_optimizer = self.trainer.optimizers
        penalty_count = self.discriminator_updates / self.adversary.options.penalty_interval
        penalized_objective = create_objective(discriminators, self.discriminator_losses)
        updaters = [
            NetworkUpdater("discriminator", penalized_objective, discriminator_optimizer, penalty_count),
            NetworkUpdater("generator", create_objective(self.generator, self.generator_losses), generator_optimizer),
        ]
        if unpenalized_count := self.discriminator_updates - penalty_count:
            objective = create_objective(discriminators, self.discriminator_losses, applies_penalty=False)
            updaters.append(updaters[0].copy_with_objective("unpenalized discriminator", objective, unpenalized_count))
        seeded_batch = append_sample_seeds(batch, 0, self.global_rank)
        self._micro_batch_limit = choose_micro_batch_size(
            self, updaters, seeded_batch, self.micro_batch_size, self._micro_batch_limit
        )
        selector = ExecutionModeSelector(self.trainer, updaters, seeded_batch, self.step_sync)
        self.execution_mode = selector.select_mode(self.tuned)
        rank_zero_info(self.execution_mode)
        return updaters


def as_gan(module: LightningModule) -> GAN[Any, Any]:
    """Narrow the type of the module that a callback is given."""
    assert isinstance(module, GAN)
    return module


def _get_update_batch[Batch](batches: list[Batch], update_index: int) -> Batch:
    """Return the batch of a step's update. Updates beyond `batches_per_step` reuse the last one."""
    return batches[min(update_index, len(batches) - 1)]
