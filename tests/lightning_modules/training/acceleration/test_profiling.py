"""Summarizing a profile."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from lightning_modules.training.acceleration import profiling


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 6, (3, 5), stride=2, padding=1),
        nn.Conv2d(4, 6, 3, dilation=2),
        nn.ConvTranspose2d(4, 6, 4, stride=2, padding=1),
    ],
    ids=["strided", "dilated", "transposed"],
)
@pytest.mark.parametrize("needs_input_gradient", [False, True])
def test_summarize_convolutions_counts_the_operations_that_pytorch_does(layer, needs_input_gradient):
    x = torch.randn(2, 4, 11, 14, requires_grad=needs_input_gradient)
    with FlopCounterMode(display=False) as counter:
        layer(x).sum().backward()
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(2):
            layer(x).sum().backward()
    convolutions = profiling.summarize_convolutions(profile.events(), is_gpu=False, step_count=2)
    assert sum(convolution.flop for convolution in convolutions) == counter.get_total_flops()
    backward = "input+weight grad" if needs_input_gradient else "weight grad"
    assert {(each.direction, each.call_count) for each in convolutions} == {("forward", 1), (backward, 1)}


def test_summarize_kernels_counts_each_outermost_operator_once():
    x = torch.randn(2, 3, 8, 8)
    convolution = nn.Conv2d(3, 3, 3)
    with torch.no_grad(), torch.profiler.profile() as profile:
        nn.functional.group_norm(convolution(x), 3).relu()
    seconds_by_kind, kernel_count = profiling.summarize_kernels(profile.events(), False, seconds=1000, step_count=1)
    assert kernel_count == 3
    expected_kinds = [profiling.CONVOLUTION, profiling.NORMALIZATION, profiling.POINTWISE, profiling.IDLE]
    assert [kind for kind, seconds in seconds_by_kind.items() if seconds] == expected_kinds
    assert sum(seconds_by_kind.values()) == pytest.approx(1000)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("triton_poi_fused__to_copy_convolution_native_batch_norm_relu_3", profiling.POINTWISE),
        ("triton_red_fused_convolution_var_mean_7", profiling.NORMALIZATION),
        ("sm90_xmma_wgrad_indexed_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_cudnn", profiling.CONVOLUTION),
        ("void cudnn::engines_precompiled::nchwToNhwcKernel<__nv_bfloat16>", profiling.LAYOUT_COPY),
        ("nvjet_tst_64x8_64x16_4x1_v_bz_TNT", profiling.MATRIX_PRODUCT),
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", profiling.COMMUNICATION),
        ("void at::native::multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>>", profiling.OPTIMIZER),
    ],
)
def test_classify_gpu_kernel_goes_by_the_kernel_and_not_by_the_operators_in_its_name(name, expected):
    assert profiling.classify_gpu_kernel(name) == expected
