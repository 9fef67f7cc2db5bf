"""Differentially private training (DP-SGD). Opacus clips and accounts; the randomness is ours.

Opacus's own secure mode needs torchcsprng, which does not work with a current PyTorch.
"""

import warnings
from typing import Any

from torch import Tensor, nn

from victims.recipes.losses import sample_losses
from victims.recipes.minibatch import batch_size_for, make_optimizer
from victims.recipes.options import Recipe
from victims.recipes.secure import SecureGenerator
from victims.recipes.stopping import TrainingEnd


def use_secure_noise(optimizer: Any, generator: SecureGenerator) -> None:
    """Make one of Opacus's optimisers draw its noise from `generator`."""

    def add_noise() -> None:
        deviation = optimizer.noise_multiplier * optimizer.max_grad_norm
        for parameter in optimizer.params:
            noise = generator.normal(parameter.shape, deviation).to(parameter)
            parameter.grad = parameter.summed_grad.view_as(parameter) + noise

    optimizer.add_noise = add_noise


def fit(
    network: nn.Module, inputs: Tensor, labels: Tensor, recipe: Recipe, generator: SecureGenerator
) -> TrainingEnd:
    """Train `network` in place for exactly `max_steps`, since stopping on the loss would leak.

    Each sample joins each batch by its own draw (Poisson sampling). The budget holds only while
    those draws are secret, so they are secure too.
    """
    if any(isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d) for m in network.modules()):
        raise ValueError("DP-SGD cannot train batch normalisation, which mixes the samples")
    from opacus.accountants import RDPAccountant
    from opacus.accountants.utils import get_noise_multiplier
    from opacus.grad_sample import GradSampleModuleFastGradientClipping
    from opacus.optimizers import DPOptimizerFastGradientClipping
    from opacus.utils.fast_gradient_clipping_utils import DPTensorFastGradientClipping

    size = batch_size_for(inputs, recipe)
    sample_rate = size / len(inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about RDP orders and backward hooks
        noise_multiplier = get_noise_multiplier(
            target_epsilon=recipe.dp_epsilon,
            target_delta=recipe.dp_delta,
            sample_rate=sample_rate,
            steps=recipe.max_steps,
            accountant="rdp",
        )
        private = GradSampleModuleFastGradientClipping(
            network, loss_reduction="mean", max_grad_norm=recipe.dp_clip, use_ghost_clipping=True
        )
        optimizer = DPOptimizerFastGradientClipping(
            make_optimizer(network, recipe),
            noise_multiplier=noise_multiplier,
            max_grad_norm=recipe.dp_clip,
            expected_batch_size=size,
        )
        use_secure_noise(optimizer, generator)
        accountant = RDPAccountant()
        for _ in range(recipe.max_steps):
            batch = (generator.uniform(labels.shape) < sample_rate).to(inputs.device)
            optimizer.zero_grad()
            losses = sample_losses(private(inputs[batch]), labels[batch])
            DPTensorFastGradientClipping(private, optimizer, losses).backward()
            optimizer.step()
            accountant.step(noise_multiplier=noise_multiplier, sample_rate=sample_rate)
        private.to_standard_module()
        epsilon = float(accountant.get_epsilon(recipe.dp_delta))
    return TrainingEnd(recipe.max_steps, converged=False, epsilon=epsilon)
