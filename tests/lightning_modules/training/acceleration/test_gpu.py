"""On a real GPU, every execution mode gives eager mode's gradients, also after the weights have changed."""

from contextlib import nullcontext

import pytest
import torch
from lightning import Callback
from lightning.pytorch.accelerators import CUDAAccelerator
from papers import PROJECTED, build_projected_command, build_two_domain_command
from support import run_cli

from lightning_modules.training.seeding import append_sample_seeds

TOLERANCES = {"32-true": 0.02, "bf16-mixed": 0.7}
STEP_COUNT = 4
COMPARE_OPTION = f"--trainer.callbacks+={__name__}.CompareGradients"


def flatten_gradients(gradients):
    return torch.cat([gradient.flatten() for gradient in gradients]).cpu()


class CompareGradients(Callback):
    def on_train_batch_end(self, trainer, model, _outputs, batches, _index):
        if trainer.global_step < STEP_COUNT:
            return
        assert len(model.updaters) == 2
        for updater in model.updaters:
            batch = append_sample_seeds(model.training_batch(batches[0]), 0, 0)
            with updater.preserve_buffers():  # in the same micro-batches, because they affect BatchNorm
                micro_batches = zip(*(tensor.split(updater.micro_batch_size) for tensor in batch), strict=True)
                gradients = [updater.objective(type(batch)(*fields)).gradients for fields in micro_batches]
                expected = flatten_gradients(torch.stack(each).mean(0) for each in zip(*gradients, strict=True))
            with updater.preserve_buffers(), trainer.precision_plugin.train_step_context():
                updater.backward(batch)
            actual = flatten_gradients(updater.gradients)
            # Strictly less, so that zeros on both sides fail too.
            assert (actual - expected).norm() < TOLERANCES[trainer.precision] * expected.norm(), "gradients differ"


def run_without_tf32(*arguments):
    torch.backends.cudnn.allow_tf32 = False
    return run_cli(*arguments)


def run_two_ranks_on_one_gpu(*arguments):
    CUDAAccelerator.parse_devices = staticmethod(lambda devices: [0, 0])
    return run_without_tf32(*arguments)


def build_gpu_command(paper, name, *options):
    # At this rate, the gradients at the weights that a graph was captured with are far from those of the last step.
    gpu_options = ["--trainer.accelerator=gpu", "--model.learning_rate=2e-3", COMPARE_OPTION]
    return paper(name, "run", STEP_COUNT, *gpu_options, *options)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_cuda_graph_gradients_match_eager(name, mode, precision, paper, jobs):
    """STGAN and BeautyGAN step with fused Adam, and FUNIT with RMSprop."""
    needs_ampere = mode == "compiled" or precision == "bf16-mixed"
    if needs_ampere and torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("bf16 and compilation need Ampere")
    options = [f"--trainer.precision={precision}", f"--model.tuned={'true' if mode == 'compiled' else 'auto'}"]
    output = jobs.run(build_gpu_command(paper, name, *options), function=run_without_tf32)
    assert f"Execution mode: {mode} with CUDA graphs ({precision})" in output


@pytest.mark.gpu
@pytest.mark.parametrize("model_name", ["cyclegan", "unit", "munit"])
def test_compiled_mode_runs_a_two_domain_model_at_batch_size_1(model_name, synthetic_root, jobs):
    options = ["--trainer.accelerator=gpu", "--data.batch_size=1", "--model.tuned=true", COMPARE_OPTION]
    arguments = build_two_domain_command(synthetic_root, model_name, "run", STEP_COUNT, *options)
    assert "Execution mode: compiled with CUDA graphs (32-true)" in jobs.run(arguments, function=run_without_tf32)


@pytest.mark.gpu
@pytest.mark.parametrize("task_name", PROJECTED)
def test_cuda_graphs_replay_a_projected_model(task_name, synthetic_root, random_efficientnet, jobs):
    options = ["--trainer.accelerator=gpu", COMPARE_OPTION]
    arguments = build_projected_command(synthetic_root, random_efficientnet, task_name, "run", STEP_COUNT, *options)
    assert "Execution mode: eager with CUDA graphs (32-true)" in jobs.run(arguments, function=run_without_tf32)


@pytest.mark.gpu
@pytest.mark.parametrize(("backend", "ranks"), [("nccl", 1), ("gloo", 2)])
def test_cuda_graphs_replay_in_micro_batches_with_a_process_group(backend, ranks, paper, jobs):
    options = ["--trainer.strategy=DDPStrategy", f"--trainer.strategy.process_group_backend={backend}"]
    options += [f"--trainer.devices={ranks}", "--data.batch_size=8", "--model.micro_batch_size=2"]
    function = run_two_ranks_on_one_gpu if ranks > 1 else run_without_tf32
    output = jobs.run(build_gpu_command(paper, "stgan", *options), ranks, function=function)
    assert "Execution mode: eager with CUDA graphs (32-true, micro-batches of 2)" in output


def test_compare_gradients_passes_in_micro_batches(paper, cli):
    output = cli(*paper("stgan", "run", STEP_COUNT, COMPARE_OPTION, "--model.micro_batch_size=2"))
    assert "Execution mode: eager (32-true, micro-batches of 2)" in output


@pytest.mark.parametrize("is_zeroed", [False, True])
def test_compare_gradients_fails_on_zero_gradients(is_zeroed, paper, cli, monkeypatch):
    if is_zeroed:
        monkeypatch.setattr(torch, "_foreach_copy_", lambda *_: None)  # the gradient buffers stay zero
    with pytest.raises(AssertionError, match="gradients differ") if is_zeroed else nullcontext():
        cli(*paper("funit", "run", STEP_COUNT, COMPARE_OPTION))
