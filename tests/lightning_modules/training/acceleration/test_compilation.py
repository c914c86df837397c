"""Compiled mode computes what eager mode does."""

import copy
import gzip
import math
from pathlib import Path

import pytest
import torch
from support import BASELINES
from torch._dynamo.utils import counters
from torch._inductor import config as inductor_config

from datamodules.batches import AttributeBatch
from lightning_modules.cli.commands.fit import parse_arguments
from lightning_modules.experiments.experiment import build_experiment
from lightning_modules.training.acceleration.compilation import Compiled
from lightning_modules.training.acceleration.compile_cache import use_compile_cache
from lightning_modules.training.objective import Objective
from networks.funit import MIN_CHANNELS_TO_FOLD, Upsampler, build_reflection_padded_conv

# Vectorized C++ takes three times as long to build, and probing for it takes seconds.
NO_VECTORIZATION = {"cpp.vec_isa_ok": False}
NETWORKS = ["discriminator", "generator"]


def build_model_and_batch(fit_command):
    experiment = build_experiment(parse_arguments(fit_command[1:]))
    return experiment.model, experiment.data.get_fixed_batch("train", 2)


def create_network_objective(model, network, bf16=False):
    return Objective(model, getattr(model, network), getattr(model, f"{network}_losses"), model.weights, bf16)


def flatten_gradients(output):
    return torch.cat([gradient.flatten() for gradient in output.gradients])


def assert_compiled_matches_eager(model, create_objective, batch):
    compiled_model = copy.deepcopy(model)
    with inductor_config.patch(NO_VECTORIZATION):
        expected = create_objective(model)(batch)
        actual = Compiled(create_objective(compiled_model))(batch)
    torch.testing.assert_close(actual.terms, expected.terms, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(actual.auxiliary, expected.auxiliary, rtol=1e-4, atol=1e-5)
    assert (flatten_gradients(actual) - flatten_gradients(expected)).norm() < 1e-3 * flatten_gradients(expected).norm()
    # BatchNorm's statistics and spectral norm's vectors are updated as in eager mode.
    torch.testing.assert_close(dict(compiled_model.named_buffers()), dict(model.named_buffers()), rtol=1e-4, atol=1e-5)


def assert_network_compiles(fit_command, network):
    model, batch = build_model_and_batch(fit_command)
    model.load_frozen_networks()
    assert_compiled_matches_eager(model, lambda model: create_network_objective(model, network), batch)


@pytest.mark.parametrize("network", NETWORKS)
def test_compiled_objective_passes_the_compiler_front_end(name, network, paper):
    """Building C++ for all of them takes minutes. The GPU tests build every network's kernels."""
    with torch.compiler.set_stance(force_backend="aot_eager"):
        assert_network_compiles(paper(name, None, 1), network)


def test_compiled_objective_separates_auxiliary_outputs_from_terms_and_gradients():
    def create_objective(layer):
        def compute_losses(batch):
            fake = layer(batch.image)
            return {"fake": fake, "size": fake.square().mean()}

        return Objective(layer, layer, compute_losses, {})

    layer = torch.nn.Conv2d(3, 3, 1)
    batch = AttributeBatch(torch.randint(256, (2, 4, 4, 3), dtype=torch.uint8), *torch.zeros(3, 2))
    output = create_objective(layer)(batch)
    assert (list(output.terms), list(output.auxiliary)) == (["size"], ["fake"])
    with torch.compiler.set_stance(force_backend="aot_eager"):
        assert_compiled_matches_eager(layer, create_objective, batch)


def test_compiled_kernels_match_eager_with_a_gradient_penalty(paper):
    assert_network_compiles(paper("stgan", None, 1, "--model.depth=2"), "discriminator")


def test_compiled_kernels_match_eager_on_one_padded_image():
    def create_objective(layers):
        return Objective(layers, layers, lambda batch: {"size": layers(batch.image).mean().square()}, {})

    layers = torch.nn.Sequential(
        build_reflection_padded_conv(3, 4, 3), torch.nn.ReLU(), build_reflection_padded_conv(4, 4, 4, stride=2)
    )
    batch = AttributeBatch(torch.randint(256, (1, 8, 8, 3), dtype=torch.uint8), *torch.zeros(3, 1))
    graph, _ = Compiled(create_objective(layers)).trace(batch)
    assert "translation_gans.convolution_backward" in graph.code
    assert_compiled_matches_eager(layers.to(memory_format=torch.channels_last), create_objective, batch)


def test_compiled_kernels_match_eager_for_the_folded_upsampler():
    def create_objective(layers):
        return Objective(
            layers, layers, lambda batch: {"size": layers[1].upsample_folded(layers[0](batch.image)).std()}, {}
        )

    layers = torch.nn.ModuleList([torch.nn.Conv2d(3, 8, 1), Upsampler(8, 8)])
    batch = AttributeBatch(torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8), *torch.zeros(3, 2))
    assert_compiled_matches_eager(layers.to(memory_format=torch.channels_last), create_objective, batch)


def test_narrow_funit_has_a_folded_and_a_direct_upsampler(paper):
    model, _ = build_model_and_batch(paper("funit", None, 1))
    assert [layer.conv.in_channels >= MIN_CHANNELS_TO_FOLD for layer in model.generator.upsamplers] == [True, False]


@pytest.mark.parametrize("baseline", BASELINES)
def test_trace_matches_eager_for_the_baselines(baseline, command):
    model, batch = build_model_and_batch(command(baseline, None, 1))
    for network in NETWORKS:
        objective = create_network_objective(model, network)
        compiled = Compiled(objective)
        expected = objective(batch)
        with torch.no_grad():
            graph, _ = compiled.trace(batch)
            actual = graph(*compiled.state.values(), *batch)
        torch.testing.assert_close(actual, [*expected.terms.values(), *expected.gradients], rtol=1e-3, atol=1e-5)


def compile_and_check_cache_hits(expected_hit_count):
    with inductor_config.patch(NO_VECTORIZATION), use_compile_cache(torch.device("cpu"), "matmul"):  # needs no C++
        assert torch.compile(lambda x: x @ x)(torch.ones(2, 2)).sum() == 8
    assert counters["inductor"]["fxgraph_cache_hit"] == expected_hit_count


def test_compile_cache_serves_another_node_and_replaces_a_corrupt_file(jobs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    for node in (0, 1):
        jobs.run([node], function=compile_and_check_cache_hits, TORCHINDUCTOR_CACHE_DIR=tmp_path / f"node-{node}")

    (cache_file,) = Path("home").rglob("*.gz")
    cache_file.write_bytes(b"corrupt")
    monkeypatch.setattr(torch.compiler, "save_cache_artifacts", lambda: (b"recompiled", None))
    with use_compile_cache(torch.device("cpu"), "matmul"):
        pass
    assert gzip.decompress(cache_file.read_bytes()) == b"recompiled"


def test_compile_cache_gives_each_gpu_its_own_graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    loaded = []
    monkeypatch.setattr(torch.compiler, "load_cache_artifacts", loaded.append)
    for index in (0, 1, 0, 1):
        monkeypatch.setattr(torch.compiler, "save_cache_artifacts", lambda index=index: (b"cuda:%d" % index, None))
        with use_compile_cache(torch.device("cuda", index), "matmul"):
            pass
    assert loaded == [b"cuda:0", b"cuda:1"]


def test_objective_in_bf16_uses_the_weights_of_each_update(command):
    """Lightning's autocast spans a whole training step, and would give later updates a stale cached copy."""
    model, batch = build_model_and_batch(command("stgan", None, 1))
    objective = create_network_objective(model, "discriminator", bf16=True)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=True):
        objective(batch)
        with torch.no_grad():
            model.discriminator.to_attributes.weight.zero_()
        assert objective(batch).terms["classification"] == pytest.approx(math.log(2), abs=1e-6)
