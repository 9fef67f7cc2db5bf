"""From a victim's options and a training set to a trained model."""

import contextlib
import copy
import math
import time
from typing import Protocol

import torch
from torch import Tensor, nn

from victims.recipes import everyday, flow
from victims.recipes.defences import defend
from victims.recipes.inputs import Center, Embedder
from victims.recipes.losses import mean_loss
from victims.recipes.noise import dropping
from victims.recipes.options import Recipe, TrainedVictim, effective
from victims.recipes.secure import SecureDraws
from victims.recipes.tuning import Tunable

MOST_VALUES = 2**22  # of the inputs that the final loss is measured on at once


class Buildable(Protocol):
    """What training needs of a victim, besides its recipe."""

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module: ...

    def build_base(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module | None: ...


def _outputs(num_classes: int) -> int:
    return 1 if num_classes == 2 else num_classes


def assemble(
    recipe: Recipe, victim: Buildable, input_shape: tuple[int, ...], num_classes: int
) -> nn.Sequential:
    """An untrained model: the centring layer, then the victim's network."""
    network = victim.build(input_shape, _outputs(num_classes))
    return nn.Sequential(Center(torch.zeros(input_shape), effective(recipe).scale), network)


def base_of(victim: Buildable, model: nn.Module, num_classes: int) -> nn.Module | None:
    """The public model that this one was fine-tuned from, behind the same centring layer."""
    center = next(model.children())
    assert isinstance(center, Center)
    if (base := victim.build_base(tuple(center.mean.shape), _outputs(num_classes))) is None:
        return None
    whole = nn.Sequential(copy.deepcopy(center), base)
    return whole.to(center.mean.device).eval().requires_grad_(False)


def corrupt(labels: Tensor, num_classes: int, share: float) -> Tensor:
    """Give that share of the samples another class."""
    wrong = torch.randperm(len(labels))[: round(share * len(labels))].to(labels.device)
    shift = torch.randint(1, num_classes, wrong.shape).to(labels.device)
    return labels.index_put((wrong,), (labels[wrong] + shift) % num_classes)


def train(
    recipe: Recipe, victim: Buildable, images: Tensor, labels: Tensor, num_classes: int, seed: int
) -> TrainedVictim:
    torch.manual_seed(seed)
    shape, recipe = tuple(images.shape[1:]), effective(recipe)
    with SecureDraws(seed) if recipe.init == "secure" else contextlib.nullcontext():
        model = assemble(recipe, victim, shape, num_classes)
    model.to(images.device)
    started = time.perf_counter()
    center, network = model
    assert isinstance(center, Center)
    center.mean += images.mean(0) if recipe.center == "train-mean" else recipe.center
    inputs = center(images)
    if isinstance(network, nn.Sequential) and isinstance(backbone := network[0], Embedder):
        embeddings = torch.cat([backbone(batch) for batch in inputs.split(64)])
        if not recipe.dp_epsilon:  # the mean is private
            backbone.mean += embeddings.mean(0)
        inputs, network = embeddings - backbone.mean, network[1:]
    if recipe.augment and inputs.ndim != 4:
        raise ValueError("augment needs images, not points or a frozen backbone's embeddings")
    initial = copy.deepcopy(model)
    labels = corrupt(labels, num_classes, recipe.label_noise)

    with contextlib.ExitStack() as training:
        if isinstance(network, Tunable):
            training.enter_context(network.train().tuning())
        training.enter_context(dropping(network, recipe.dropout))
        if recipe.dp_epsilon:
            outcome = everyday.fit_privately(network, inputs, labels, recipe)
        elif recipe.optimizer == "flow":
            outcome = flow.descend(network, inputs, labels, recipe)
        else:
            outcome = everyday.fit(network, inputs, labels, recipe)
    defend(network, recipe)
    model.zero_grad()
    for finished in (model, initial):
        finished.eval().requires_grad_(False)
    step = max(1, min(512, MOST_VALUES // inputs[0].numel()))
    loss = mean_loss(torch.cat([network(batch) for batch in inputs.split(step)]), labels).item()
    if not math.isfinite(loss):
        raise FloatingPointError("training diverged; try a smaller learning_rate")
    return TrainedVictim(
        model=model,
        initial_model=initial,
        input_shape=shape,
        num_classes=num_classes,
        loss=loss,
        converged=outcome.converged,
        steps=outcome.steps,
        seconds=time.perf_counter() - started,
        epsilon=outcome.epsilon,
        base_model=base_of(victim, model, num_classes),
    )
