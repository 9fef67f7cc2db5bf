"""Training as people do it: SGD or Adam, in mini-batches."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor, nn

from victims.recipes.losses import mean_loss
from victims.recipes.options import Recipe
from victims.recipes.stopping import Stationarity, TrainingEnd
from victims.recipes.variation import augmented

LEARNING_RATES = {"sgd": 0.05, "adam": 1e-3, "adamw": 1e-3}
CHECK_EVERY = 50  # steps between checks of the whole training set's loss
WINDOW = 500  # steps over which the gradient is averaged, with weight decay


def make_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Make the recipe's optimiser, for the parameters that are not frozen."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    rate = recipe.learning_rate or LEARNING_RATES[recipe.optimizer]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, rate, recipe.momentum, weight_decay=recipe.weight_decay, fused=True
        )
    adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return adam(parameters, rate, weight_decay=recipe.weight_decay, fused=True)


def batch_size_for(inputs: Tensor, recipe: Recipe) -> int:
    return min(recipe.batch_size or len(inputs), len(inputs))


def _batches(inputs: Tensor, size: int, drop_last: bool) -> Iterator[Tensor]:
    """Yield batches of indices for ever, reshuffled in each epoch."""
    count = len(inputs) // size * size if drop_last else len(inputs)
    while True:
        yield from torch.randperm(len(inputs), device=inputs.device)[:count].split(size)


@torch.no_grad()
def _loss_in_eval_mode(network: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    loss = mean_loss(network.eval()(inputs), labels)
    network.train()
    return loss


def fit(network: nn.Module, inputs: Tensor, labels: Tensor, recipe: Recipe) -> TrainingEnd:
    """Train `network` in place for its epochs, or until its stopping rule or its last step."""
    optimizer = make_optimizer(network, recipe)
    group = optimizer.param_groups[0]
    rate = group["lr"]
    stationarity = Stationarity(group["params"])
    decay_per_window = WINDOW * rate * recipe.weight_decay / (1 - recipe.momentum)
    size = batch_size_for(inputs, recipe)
    steps = recipe.epochs * math.ceil(len(inputs) / size) if recipe.epochs else recipe.max_steps

    def has_converged(step: int) -> bool:
        if recipe.weight_decay:
            return step % WINDOW == 0 and stationarity.reached(decay_per_window)
        if step % CHECK_EVERY:
            return False
        return bool(_loss_in_eval_mode(network, inputs, labels) < recipe.stop_loss)

    batches = _batches(inputs, size, drop_last=not recipe.epochs)
    for step, batch in enumerate(islice(batches, steps), 1):
        if recipe.schedule == "cosine":
            group["lr"] = rate * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        optimizer.zero_grad()
        mean_loss(network(augmented(inputs[batch], recipe.augment)), labels[batch]).backward()
        optimizer.step()
        if not recipe.epochs and has_converged(step):
            return TrainingEnd(step, converged=True)
    return TrainingEnd(steps, converged=bool(recipe.epochs))
