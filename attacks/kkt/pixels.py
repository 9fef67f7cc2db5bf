"""The fast path for a dense layer that reads pixels: the training images lie in its row space."""

import math

import torch
from torch import Tensor

from attacks.descent import minimise
from attacks.interface import Reconstruction, Target
from attacks.kkt import Kkt
from attacks.kkt.equation import MULTIPLIER_STEP, REFRESH, DenseEquation, trained_change
from attacks.margins import balanced_labels, predicted
from attacks.priors import FLAT, edges, log_energy, log_volume
from attacks.ranking import best_first
from attacks.spectrum import image_row_space
from attacks.structure import TYPICAL_CONTRAST, DenseLayer, typical_input
from attacks.unmixing import edge_whitener, unmix_images

UNMIXING_STEPS, STEPS = 200, 300
OVERCOMPLETE = 1.25  # candidates per dimension: weak samples share dimensions with others
SPARE = 4  # further candidates, which matter when the rank is tiny
CODE_STEP = 0.013  # as a share of a typical image's norm
SHARPNESS = (6.0, 9.0)  # of the gates, at the start and the end
PRIOR = 1.5  # the image prior, against a residual of at most 1
PRIOR_FOLLOWS = 0.5  # the power of λ by which a candidate's prior is weighted
REPULSION, JITTER = 0.45, 0.03  # per unit of prior: stops candidates from piling on one image
BOX = 4700.0  # pixels out of bounds, weighted by λ
MARGIN = 0.0
NOISE = 0.0
KA=1
REL=0
BRIGHTEST = 0.95  # where an unmixed image's 99th percentile is put


class _Pixels:
    """The images that the layer's row space can express: center + codes · atoms."""

    def __init__(self, target: Target, dense: DenseLayer, basis: Tensor) -> None:
        assert dense.normalisation
        self.basis, self.shape = basis, target.input_shape
        self.center = dense.normalisation.center.flatten()
        self.gain = dense.normalisation.gain.flatten()
        self.atoms = basis / self.gain
        self.radius = TYPICAL_CONTRAST * float(self.gain.norm())

    def shaped(self, flat: Tensor) -> Tensor:
        return flat.view(-1, *self.shape)

    def images(self, codes: Tensor) -> Tensor:
        return self.shaped(torch.addmm(self.center, codes, self.atoms))

    def codes(self, flat: Tensor) -> Tensor:
        return (flat - self.center) * self.gain @ self.basis.T


def _unmixed(pixels: _Pixels, equation: DenseEquation, count: int, steps: int) -> Tensor:
    """Flat images from unmixing alone, each given a sign and a contrast."""
    if edges(pixels.shaped(pixels.center)).abs().max() > 1e-4:
        # The centre is the training mean. With it the span holds whole images, which are positive.
        atoms = torch.cat([pixels.atoms, pixels.center[None]])
        whole = unmix_images(pixels.shaped(atoms), count, steps) @ atoms
        whole = whole * whole.mean(1, keepdim=True).sign()
        brightest = whole.kthvalue(math.ceil(0.99 * whole.shape[1]), keepdim=True).values
        return whole * BRIGHTEST / brightest.clamp(min=1e-20)

    codes = unmix_images(pixels.shaped(pixels.atoms), count, steps)
    codes = torch.cat([codes, -codes])
    offsets = codes @ pixels.atoms
    room = torch.where(offsets > 0, 1 - pixels.center, pixels.center).clamp(min=0.05)
    used = (offsets.abs() / room).kthvalue(math.ceil(0.99 * room.shape[1]), keepdim=True).values
    codes = codes * BRIGHTEST / used
    signal = equation.signal(codes, predicted(equation.logits(codes)), SHARPNESS[0])
    # A sign that had to be shrunk to fit the bounds is the less likely one.
    plus, minus = (equation.agreement(codes, signal) * codes.norm(dim=1).sqrt()).chunk(2)
    return pixels.center + torch.where((plus > minus)[:, None], *codes.chunk(2)) @ pixels.atoms


def _fit(
    options: Kkt,
    target: Target,
    pixels: _Pixels,
    equation: DenseEquation,
    codes: Tensor,
    labels: Tensor,
) -> tuple[Tensor, float]:
    """Move `codes`, in place, to fit the equation and the prior. Returns λ and the residual."""
    signal = equation.signal(codes, labels, SHARPNESS[0])
    equation.calibrate(signal, pixels.radius)
    multipliers = equation.least_squares(codes, signal)
    steps, count, residual = options.main_steps(STEPS), len(codes), torch.ones(())
    atom_edges = edges(pixels.shaped(pixels.atoms)).flatten(1)
    center_edges = edges(pixels.shaped(pixels.center))
    to_edges = torch.linalg.inv(edge_whitener(pixels.shaped(pixels.atoms)))
    prior = options.prior * PRIOR

    def loss(step: int) -> Tensor:
        nonlocal residual
        if NOISE:
            codes.data += NOISE * CODE_STEP * pixels.radius * max(0, 1 - step / steps / 0.8) * torch.randn_like(codes)
        sharpness = SHARPNESS[0] * (SHARPNESS[1] / SHARPNESS[0]) ** (step / steps)
        signal = equation.signal(codes, labels, sharpness, refresh=step % REFRESH == 0)
        total = residual = equation.residual(codes, signal, multipliers)
        weights = multipliers.detach().abs()
        if MARGIN:
            margin = (signal * (codes @ equation.forward.T + equation.offset)).sum(1)
            gap = margin / ((margin.detach() * weights**2).sum() / (weights**2).sum()) - 1
            total = total + MARGIN * step / steps * (weights * torch.where(gap < 0, gap, gap / 2).square()).mean()
        if step % 2:  # the box is slow to change, and as costly as the equation
            images = pixels.images(codes).flatten(1)
            outside = images - images.detach().clamp(0, 1)
            total = total + 2 * BOX * (outside.square().mean(1) * weights).mean()
        if prior:
            edge = torch.addmm(center_edges.flatten(), codes, atom_edges)
            cluttered = log_energy(edge.view(count, *center_edges.shape[1:]), FLAT * pixels.shape[0], KA)
            shares = weights**PRIOR_FOLLOWS
            apart = options.repulsion * REPULSION * log_volume(codes @ to_edges, JITTER, (shares / shares.mean()).sqrt() if REL else None) / count
            total = total + prior * ((cluttered * shares).sum() / shares.sum() - apart)
        return total

    variables = [(codes, CODE_STEP * pixels.radius), (multipliers, MULTIPLIER_STEP)]
    minimise(loss, variables, target.steps(steps, 0.3), steps, lambda: equation.constrain(multipliers))
    return multipliers, residual.item()


def solve(options: Kkt, target: Target, dense: DenseLayer) -> Reconstruction:
    target.model.requires_grad_(False)
    weight, _ = trained_change(target, dense)
    space = image_row_space(weight, target.input_shape, target.max_candidates)
    diagnostics: dict[str, float | int | str] = {"path": "row space", "rank": space.rank}
    if not space.rank:
        return Reconstruction(weight.new_zeros(0, *target.input_shape), diagnostics=diagnostics)
    pixels = _Pixels(target, dense, space.basis)
    equation = DenseEquation(target, dense, space, options.whitening)
    count = min(target.max_candidates, round(OVERCOMPLETE * space.rank) + SPARE)

    if options.unmix and min(target.input_shape[1:]) > 1:
        starts = _unmixed(pixels, equation, count, options.scaled(UNMIXING_STEPS))
        codes = pixels.codes(starts)
        labels = predicted(equation.logits(codes))
    else:
        codes = 0.01 * pixels.radius * torch.randn(count, space.rank, device=target.device)
        starts = pixels.atoms[:0]
        labels = balanced_labels(count, target.num_classes, target.device)
    multipliers, diagnostics["residual"] = _fit(options, target, pixels, equation, codes, labels)

    # What is left of the budget goes to the unmixed starts: second opinions, with λ = 0.
    fitted = pixels.images(codes).clamp(0, 1)
    order = best_first(fitted, multipliers.abs(), typical_input(target))
    spare = order[: min(len(starts), target.max_candidates - count)]
    return Reconstruction(
        torch.cat([fitted[order], pixels.shaped(starts[spare]).clamp(0, 1)]),
        torch.cat([labels[order], labels[spare]]),
        torch.cat([multipliers[order] * equation.unit, multipliers.new_zeros(len(spare))]),
        diagnostics,
    )
