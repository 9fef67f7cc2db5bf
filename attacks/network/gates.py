"""ReLUs and max pooling with softened derivatives, so that a gradient can move their choices."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

Gate = Callable[[Tensor], Tensor]
RELUS = {F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}
ATTENTIONS = {F.scaled_dot_product_attention, F.multi_head_attention_forward}
POOLING_ARGUMENTS = ("input", "kernel_size", "stride", "padding", "ceil_mode")


def scale_free_gate(z: Tensor, sharpness: float) -> Tensor:
    """A soft gate that ignores scale: sigmoid(sharpness · z / that sample's root mean square)."""
    size = torch.linalg.vector_norm(z.detach(), dim=tuple(range(1, z.ndim)), keepdim=True)
    return torch.sigmoid(z * (sharpness * z[0].numel() ** 0.5 / size.clamp(min=1e-20)))


class SoftRelu(torch.autograd.Function):
    """A ReLU whose derivative is `gate(z)`."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, gate: Gate) -> Tensor:
        ctx.save_for_backward(z)
        ctx.gate = gate
        return z.clamp(min=0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.gate(*ctx.saved_tensors), None


class SurrogateGates(TorchFunctionMode):
    """Inside this context every ReLU, module or function, has `gate(z)` as its derivative.

    Fused operations that have no second derivative run in their plain form.
    """

    def __init__(self, gate: Gate) -> None:
        super().__init__()
        self.gate = gate

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in ATTENTIONS:
            with sdpa_kernel(SDPBackend.MATH):
                return func(*args, **kwargs)
        if func in (F.hardsigmoid, F.hardswish):
            ramp = (args[0] / 6 + 0.5).clamp(0, 1)
            return ramp * args[0] if func is F.hardswish else ramp
        if func is F.leaky_relu:  # it passes every argument but the first by name
            z = args[0].clone()
            leaky = torch.lerp(SoftRelu.apply(z, self.gate), z, kwargs["negative_slope"])
            return args[0].copy_(leaky) if kwargs["inplace"] else leaky
        if func not in RELUS:
            return func(*args, **kwargs)
        if kwargs.get("inplace") or func in (torch.relu_, Tensor.relu_):
            return args[0].copy_(SoftRelu.apply(args[0].clone(), self.gate))
        return SoftRelu.apply(args[0], self.gate)


class SoftPooling(TorchFunctionMode):
    """Inside this context, this share of max pooling's gradient goes to the whole window."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is not F.max_pool2d or not self.share or not isinstance(result, Tensor):
            return result
        given = dict(zip(("input", "kernel_size", "stride", "padding"), args, strict=False))
        given |= {key: value for key, value in (kwargs or {}).items() if key in POOLING_ARGUMENTS}
        mean = F.avg_pool2d(**given)
        if mean.shape != result.shape:  # it is dilated
            return result
        blend = torch.lerp(result, mean, self.share)
        return blend + (result - blend).detach()


class Stop(Exception):
    """Ends a forward pass early."""


class _Relus(TorchFunctionMode):
    """The context of `run_with_relus`. It numbers the ReLUs in the order that they are called."""

    def __init__(self, relu: Callable[[int, Tensor], Tensor]) -> None:
        super().__init__()
        self.relu, self.calls = relu, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in RELUS:
            return func(*args, **(kwargs or {}))
        self.calls += 1
        return self.relu(self.calls - 1, args[0])


def run_with_relus(model: nn.Module, x: Tensor, relu: Callable[[int, Tensor], Tensor]) -> Any:
    """The model's output with `relu(k, z)` in the place of its k-th ReLU.

    That may raise `Stop`, and the result is then None.
    """
    with _Relus(relu), contextlib.suppress(Stop):
        return model(x)
