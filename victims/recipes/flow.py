"""Full-batch descent that follows gradient flow in few steps, by growing the step as loss falls.

The dense ReLU layers at the end of a network are stepped by hand, in place. Whatever comes before
them goes through autograd.

What limits the step is how fast the samples' losses trade off, while the gates change slowly. So
on a large set with one logit, several steps are taken on the linearised logits, and then applied
to the weights as one. That is called a stride.
"""

import math

import torch
from torch import Tensor, nn

from victims.recipes.dense_steps import GramLayer, SteppedLayer, split_dense_tail
from victims.recipes.losses import loss_gradient, mean_loss
from victims.recipes.options import Recipe
from victims.recipes.stopping import Stationarity, TrainingEnd

BASE_STEP = 0.01  # the paper's
SLOW_LOSS = 0.05  # below this loss the step grows as 1 / loss, which keeps curvature × step level
MIN_LOSS = 1e-30  # a floor under the loss, which is divided by
MAX_ENERGY = 200  # learned features with more squared norm than this shrink the step
MIN_ENERGY = 20  # fixed inputs with less, such as 2D points, enlarge the early steps
MAX_DECAY = 0.1  # the share of a weight that decay may take in one step
MAX_STEP = 1e30  # without decay, the step only has to stay finite
STRIDE = 4  # steps taken as one
MIN_STRIDING_N = 64  # the smallest training set on which that is done
WARM_UP = 100  # single steps, while a small start is still turning fast
CHECK_EVERY = 250  # steps between checks of the loss by the host, on a GPU or with weight decay


def _stride(layers: list[SteppedLayer], logits: Tensor, labels: Tensor, step: Tensor) -> None:
    """Take STRIDE steps, during which each sample's gradient is held still.

    If the loss rises the step shrinks, as a single step's would. A swing would otherwise explode.
    """
    signals = [torch.ones_like(logits)]  # d logit / d each layer's output
    for layer in layers[:0:-1]:
        signals.insert(0, (signals[0] @ layer.weight).mul_(layer.inputs.sign()))
    kernel = logits.new_zeros(len(logits), len(logits))
    for layer, signal in zip(layers, signals, strict=True):
        kernel.addcmul_(layer.gram(), signal @ signal.T)
    summed_deltas = torch.zeros_like(logits)
    first_loss = mean_loss(logits, labels)
    for _ in range(STRIDE):
        now = logits - kernel @ summed_deltas
        damping = (first_loss / mean_loss(now, labels).clamp(min=MIN_LOSS)).clamp(max=1)
        summed_deltas += step * damping * loss_gradient(now, labels)
    for layer, signal in zip(layers, signals, strict=True):
        layer.step(signal.mul_(summed_deltas), None)


class _Descent:
    """A network's steps. `front` is all that comes before its last dense layers."""

    def __init__(self, network: nn.Module, inputs: Tensor, labels: Tensor, recipe: Recipe) -> None:
        self.inputs = inputs
        self.labels = labels
        self.decay = recipe.weight_decay
        self.front, tail = split_dense_tail(network)
        self.front_parameters = [p for p in self.front.parameters() if p.requires_grad]
        self.features = self.front(inputs)
        self.layers = [SteppedLayer(linear) for linear in tail]
        self.base_step = recipe.learning_rate or BASE_STEP
        self.min_growth = 1.0
        energy = max(self.features.detach().square().sum(1).mean().item(), 1)
        if self.front_parameters:
            self.base_step *= min(1, MAX_ENERGY / energy)
        elif not tail:
            raise ValueError("the network has nothing to train")
        else:
            self.min_growth = max(1, MIN_ENERGY / energy)
            if len(inputs) < 2 * self.features.shape[1]:
                self.layers[0] = GramLayer(tail[0], self.features)

    def can_stride(self) -> bool:
        if self.front_parameters or self.decay:
            return False
        return len(self.inputs) >= MIN_STRIDING_N and len(self.layers[-1].weight) == 1

    def logits(self) -> Tensor:
        if self.front_parameters:
            self.features = self.front(self.inputs)
        outputs: Tensor = self.features.detach()
        for depth, layer in enumerate(self.layers):
            outputs = layer.forward(outputs.relu() if depth else outputs)
        return outputs

    def step_size(self, loss: Tensor) -> Tensor:
        growth = (SLOW_LOSS / loss).clamp(min=self.min_growth)
        return (self.base_step * growth).clamp(
            max=MAX_DECAY / self.decay if self.decay else MAX_STEP
        )

    def single_step(self, logits: Tensor, step: Tensor) -> None:
        """Backpropagate through the dense layers by hand, and through the front by autograd."""
        keep = 1 - step * self.decay if self.decay else None
        delta = step * loss_gradient(logits, self.labels)
        for depth, layer in reversed(list(enumerate(self.layers))):
            below = delta @ layer.weight if depth or self.front_parameters else delta
            layer.step(delta, keep)
            delta = below.mul_(layer.inputs.sign()) if depth else below
        if not self.front_parameters:
            return
        changes = torch.autograd.grad(
            self.features, self.front_parameters, delta, materialize_grads=True
        )
        for parameter, change in zip(self.front_parameters, changes, strict=True):
            if keep is not None:
                parameter.data.mul_(keep)
            parameter.data.sub_(change)

    def store(self) -> None:
        """Bring the network's parameters up to date."""
        for layer in self.layers:
            layer.store()


def descend(network: nn.Module, inputs: Tensor, labels: Tensor, recipe: Recipe) -> TrainingEnd:
    """Train `network` in place until the recipe's stopping rule or its last step."""
    descent = _Descent(network, inputs, labels, recipe)
    striding = descent.can_stride()
    decay = recipe.weight_decay
    stationarity = Stationarity([p for p in network.parameters() if p.requires_grad])
    check_every = CHECK_EVERY if decay or inputs.is_cuda else 1
    flow_time = inputs.new_zeros(())  # the sum of the step sizes since the last check
    steps_taken = inputs.new_zeros((), dtype=torch.long)
    converged = False

    index = 0
    while index < recipe.max_steps and not converged:
        logits = descent.logits()
        loss = mean_loss(logits, labels).clamp(min=MIN_LOSS)
        # Once the loss is low enough the step is zero, so a late check changes nothing. It is a
        # product and no `if`, so that the host need not wait for a GPU.
        running = (loss >= recipe.stop_loss) | (decay > 0)
        step = descent.step_size(loss) * running
        if striding and WARM_UP <= index <= recipe.max_steps - STRIDE:
            length = STRIDE
            _stride(descent.layers, logits, labels, step)
        else:
            length = 1
            descent.single_step(logits, step)
        index += length
        flow_time += step
        steps_taken += length * running
        if index % check_every >= length:
            continue
        if not math.isfinite(loss.item()):
            break
        if decay:
            descent.store()
            converged = stationarity.reached(flow_time.item() * decay)
            flow_time.zero_()
        else:
            converged = not running
    descent.store()
    return TrainingEnd(int(steps_taken), converged or not running)
