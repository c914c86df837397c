"""Summarizing a profile of training steps: the time by kind of kernel, and the slowest convolutions."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

CONVOLUTION = "Convolution"
MATRIX_PRODUCT = "Matrix product"
NORMALIZATION = "Normalization and reduction"
POINTWISE = "Pointwise"
LAYOUT_COPY = "Layout copy and cast"
OPTIMIZER = "Optimizer and EMA"
COMMUNICATION = "Communication"
IDLE = "Idle"
KINDS = (CONVOLUTION, MATRIX_PRODUCT, NORMALIZATION, POINTWISE, LAYOUT_COPY, OPTIMIZER, COMMUNICATION, IDLE)

# The first match counts. Triton's kernels come first, because their names list every operator around them.
# A kernel that a CUDA graph replays has no operator in the profile, so its name is all there is.
GPU_KERNEL_PATTERNS = (
    (NORMALIZATION, r"^triton_(red|per)"),
    (POINTWISE, r"^triton_"),
    (COMMUNICATION, r"nccl"),
    (OPTIMIZER, r"multi_tensor_apply"),
    (LAYOUT_COPY, r"nchwToNhwc|nhwcToNchw|AddPadding|[Tt]ransform|[Cc]onvert|copy_kernel|CatArray|^Mem(cpy|set)"),
    (NORMALIZATION, r"[Nn]orm|bn_|reduce_kernel|[Ss]oft[Mm]ax"),
    (CONVOLUTION, r"fprop|dgrad|wgrad|conv|cudnn|winograd|fft"),
    (MATRIX_PRODUCT, r"gemm|gemv|nvjet|cublas|cutlass|dot_kernel"),
)
CPU_OPERATOR_PATTERNS = (
    (OPTIMIZER, r"^Optimizer\.step|^aten::_foreach_"),
    (COMMUNICATION, r"^(c10d|gloo):"),
    (CONVOLUTION, r"^aten::conv"),
    (MATRIX_PRODUCT, r"^aten::(add|badd)?(mm|bmm|mv|matmul|linear|dot)$"),
    (NORMALIZATION, r"^aten::(\w*norm\w*|sum|mean|var\w*|std\w*|a?max|a?min|\w*softmax\w*)$"),
    (LAYOUT_COPY, r"^aten::(copy_|clone|contiguous|to|_to_copy|cat|stack)$"),
    (POINTWISE, r"^aten::|Call CompiledFxGraph"),
)
SLOWEST_CONVOLUTION_COUNT = 10


@dataclass(frozen=True)
class ConvolutionProfile:
    """All of a step's calls of one convolution.

    Attributes:
        direction: "forward" or the gradients that it computes.
        shape: The shapes of its input and weight, and its stride.
        call_count: The calls in a step.
        seconds: Their total time.
        flop: Their floating-point operations, counting a multiply-add as two.
    """

    direction: str
    shape: str
    call_count: float
    seconds: float
    flop: float


@dataclass(frozen=True)
class StepProfile:
    """Where one step's time goes.

    Attributes:
        seconds_by_kind: The time of each of KINDS. Idle is the rest of the step: Python, launches and data.
        kernel_count: The GPU kernels, or on a CPU the outermost operators, in a step.
        convolutions: The slowest ones, slowest first.
    """

    seconds_by_kind: dict[str, float]
    kernel_count: int
    convolutions: list[ConvolutionProfile]


def classify_gpu_kernel(name: str) -> str:
    """Return the kind of the GPU kernel with that name."""
    return _match_kind(name, GPU_KERNEL_PATTERNS) or POINTWISE


def summarize_kernels(
    events: Iterable[FunctionEvent], is_gpu: bool, seconds: float, step_count: int
) -> tuple[dict[str, float], int]:
    """Return one step's time by kind and its kernel count, from a profile of `step_count` steps in `seconds`."""
    kernels = _list_gpu_kernels(events) if is_gpu else _list_cpu_operators(events)
    seconds_by_kind = dict.fromkeys(KINDS, 0.0)
    for kind, microseconds in kernels:
        seconds_by_kind[kind] += microseconds / 1e6 / step_count
    seconds_by_kind[IDLE] = max(0.0, seconds / step_count - sum(seconds_by_kind.values()))  # streams may overlap
    return seconds_by_kind, round(len(kernels) / step_count)


def summarize_convolutions(events: Iterable[FunctionEvent], is_gpu: bool, step_count: int) -> list[ConvolutionProfile]:
    """Return one step's slowest convolutions, from a profile of `step_count` steps with `record_shapes`."""
    call_counts: Counter[tuple[str, str, int]] = Counter()
    microseconds: Counter[tuple[str, str, int]] = Counter()
    for event in events:
        if event.name in ("aten::convolution", "aten::convolution_backward"):
            key = _describe_convolution(event)
            call_counts[key] += 1
            microseconds[key] += event.device_time_total if is_gpu else event.cpu_time_total
    profiles = []
    for key, total_microseconds in microseconds.most_common(SLOWEST_CONVOLUTION_COUNT):
        direction, shape, flop = key
        call_count = call_counts[key] / step_count
        seconds = total_microseconds / 1e6 / step_count
        profiles.append(ConvolutionProfile(direction, shape, call_count, seconds, flop * call_count))
    return profiles


def _match_kind(name: str, patterns: Sequence[tuple[str, str]]) -> str | None:
    return next((kind for kind, pattern in patterns if re.search(pattern, name)), None)


def _list_gpu_kernels(events: Iterable[FunctionEvent]) -> list[tuple[str, float]]:
    """Return each kernel's kind and microseconds. An annotation spans kernels that are listed themselves."""
    kernels = [event for event in events if event.device_type == DeviceType.CUDA and not event.is_user_annotation]
    return [(classify_gpu_kernel(kernel.name), kernel.self_device_time_total) for kernel in kernels]


def _list_cpu_operators(events: Iterable[FunctionEvent]) -> list[tuple[str, float]]:
    """Return the kind and microseconds of each outermost operator. A compiled graph's own time is its fused kernels."""
    operators = []
    pending = [event for event in events if event.cpu_parent is None]
    while pending:
        event = pending.pop()
        kind = _match_kind(event.name, CPU_OPERATOR_PATTERNS)
        if kind and "CompiledFxGraph" not in event.name:
            operators.append((kind, event.cpu_time_total))
            continue
        if kind:
            operators.append((kind, event.self_cpu_time_total))
        pending += event.cpu_children
    return operators


def _describe_convolution(event: FunctionEvent) -> tuple[str, str, int]:
    """Return the direction, the shape and the floating-point operations of one call."""
    is_forward = event.name == "aten::convolution"
    offset = 0 if is_forward else 1  # convolution_backward's first argument is the output's gradient
    input_shapes = cast(list[list[int]], event.input_shapes)
    assert event.concrete_inputs is not None
    input_shape, weight_shape = input_shapes[offset : offset + 2]
    stride, padding, dilation, is_transposed = event.concrete_inputs[offset + 3 : offset + 7]
    position_count = input_shape[0]  # how often the whole kernel is applied
    for axis, (size, kernel_size) in enumerate(zip(input_shape[2:], weight_shape[2:], strict=True)):
        span = dilation[axis % len(dilation)] * (kernel_size - 1) + 1
        output_size = (size + 2 * padding[axis % len(padding)] - span) // stride[axis % len(stride)] + 1
        position_count *= size if is_transposed else output_size
    directions = ["forward"]
    if not is_forward:
        output_mask = event.concrete_inputs[10]
        directions = [name for name, is_computed in zip(("input", "weight"), output_mask, strict=False) if is_computed]
    direction = "forward" if is_forward else f"{'+'.join(directions) or 'bias'} grad"
    shape = f"{_format_shape(input_shape)} * {_format_shape(weight_shape)}"
    if stride[0] > 1:
        shape += f" {'×' if is_transposed else '/'}{stride[0]}"
    return direction, shape, 2 * position_count * math.prod(weight_shape) * len(directions)


def _format_shape(shape: Sequence[int]) -> str:
    return ",".join(map(str, shape))
