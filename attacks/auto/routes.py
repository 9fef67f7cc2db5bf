"""The one table of which solver runs on which model. The first row that applies is taken.

`python -m attacks.auto.routes` prints it for docs/how-it-works/attacks.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from attacks.auto import repeats
from attacks.auto.repeats import beside_the_span_test, by_guesses_of_n, by_restarts
from attacks.dense import every_layer, linear, points
from attacks.dense.case import Case
from attacks.dense.features import drifting, embeddings, span
from attacks.dense.pixels import ink_after_adam, ink_in_rounds, photographs
from attacks.dense.pixels import search as pixels
from attacks.feature_maps import search as feature_maps
from attacks.feature_maps.tuning import read_tuning
from attacks.interface import NotApplicable, Reconstruction, Target, no_candidates
from attacks.network.structure import looks_untrained
from attacks.numerics.rowspace import NARROW
from attacks.options import Effort

NEGLIGIBLE_START = 0.05  # of the change: with less, the features' drift is not worth following
Kind = Literal["auto", "equation"]  # the second stands for kkt, ntk and rewind


@dataclass(frozen=True)
class Route:
    """`runs` are the independent runs that `auto` makes of it. `only` keeps it from the others."""

    name: str
    when: str
    why: str
    applies: Callable[[Case], object]
    solve: repeats.Solver
    runs: repeats.Plan = repeats.once
    only: Kind | None = None
    pictures: bool = True


def _known_pixels(case: Case) -> bool:
    return case.known and case.raw


def _drifted(case: Case) -> bool:
    if not case.known or case.raw or case.head_only or case.unchanged or case.width < 0.5:
        return False
    start = case.dense.layer.weight - case.weight
    return bool(start.norm() >= NEGLIGIBLE_START * case.weight.norm())


def _tuned_backbone(case: Case) -> bool:
    start = case.target.base_model or (not case.hidden and case.target.initial_model)
    return bool(case.images and start and not (case.raw or case.head_only))


def _separable(case: Case) -> bool:
    return case.ground is None and case.options.unmix and photographs.separable(case.space)


def _solve_maps(case: Case) -> Reconstruction:
    return feature_maps.solve(case.options, case.target)


def nothing_to_read(case: Case) -> Reconstruction:
    """The solver for weights that training did not move."""
    return no_candidates(case.target)


ROUTES = (
    Route("kinks", "A hidden dense layer reads a few coordinates.",
          "Many neurons' kinks cross at each training point.",
          lambda c: c.hidden and c.raw and not c.images and c.dense.layer.in_features <= NARROW,
          points.solve),
    Route("frozen embeddings", "Only a head with a hidden layer was tuned, on a known base.",
          "Its row space holds the embeddings. Many images share one, so pictures are rare.",
          lambda c: c.hidden and c.head_only and c.width < 1, embeddings.solve, pictures=False),
    Route("linear head", "Only one dense layer was tuned, on a known base.",
          "Each row is a sum of embeddings, led by those of its class.",
          lambda c: c.head_only and not c.hidden, linear.solve, pictures=False),
    Route("feature maps", "A backbone has a base; or a known start, and no hidden dense layer.",
          "A convolution's change is a sum of products of the images' feature maps.",
          lambda c: _tuned_backbone(c) and read_tuning(c.target),
          _solve_maps, repeats.checking_itself, "auto"),
    Route("no maps", "The same, but no wide convolution on a ReLU's maps changed, as in a ViT.",
          "No solver makes pictures from that, and `auto` says so.",
          _tuned_backbone, _solve_maps, only="auto", pictures=False),
    Route("unchanged", "A hidden dense layer on pixels is still its known start.",
          "There is nothing to read.",
          lambda c: _known_pixels(c) and c.unchanged, nothing_to_read, pictures=False),
    Route("ink after Adam", "Adam made a known change to a layer on pixels, with a plain ground.",
          "Adam's bending is sparser than any image, so a source must also look like ink.",
          lambda c: _known_pixels(c) and c.adaptive and c.ground is not None,
          ink_after_adam.solve, repeats.by_wider_guesses),
    Route("pixels after Adam", "Adam made any other known change to a layer on pixels.",
          "Adam bends the change by a few percent, so only its strongest directions are read.",
          lambda c: _known_pixels(c) and c.adaptive, pixels.solve_after_adam, by_guesses_of_n),
    Route("separation", "A known change spans dozens of photographs or more.",
          "One photograph has energy in few places, and a mixture has it everywhere.",
          lambda c: _known_pixels(c) and _separable(c), photographs.solve, by_guesses_of_n),
    Route("ink in rounds", "A known change holds too many images on a plain ground to unmix.",
          "Their span also holds single strokes, which only the equation tells from images.",
          lambda c: _known_pixels(c) and c.ground is not None and c.too_many_to_unmix,
          ink_in_rounds.solve, by_guesses_of_n),
    Route("row space", "A hidden dense layer reads pixels.",
          "The training images lie in its row space.",
          lambda c: c.images and c.hidden and c.raw, pixels.solve, by_restarts),
    Route("drifting features", "A hidden dense layer with a known change reads many features.",
          "The features moved in training, and the earliest weigh most.",
          _drifted, drifting.solve, by_guesses_of_n),
    Route("embeddings", "A hidden dense layer reads fewer features than there are pixels.",
          "Those are sparse and not negative, so they can be unmixed and then inverted.",
          lambda c: c.images and c.hidden and c.width < 1, embeddings.solve, beside_the_span_test),
    Route("span", "A hidden dense layer reads many features.",
          "Few images but the training images have their features in its row space.",
          lambda c: c.images and c.hidden, span.solve, beside_the_span_test),
    Route("linear", "The model is one dense layer on pixels.",
          "Each row is a sum of the images, led by those of its class.",
          lambda c: c.images and c.raw, linear.solve),
    Route("untrained", "Every weight matrix looks like a random start.",
          "There is nothing to read.",
          lambda c: looks_untrained(c.target.model),
          nothing_to_read, only="auto", pictures=False),
    Route("every layer", "The model is of any other kind.",
          "The equation holds in every layer. This is slow and weak.",
          lambda c: True, every_layer.solve, only="equation"),
)  # fmt: skip


def route_for(case: Case, kind: Kind) -> Route:
    kind = kind if case.images else "equation"
    for route in ROUTES:
        if route.only in (None, kind) and route.applies(case):
            return route
    raise NotApplicable("the model has no hidden dense layer to read, and no known base")


def solve(attack: Effort, target: Target) -> Reconstruction:
    """One run of the route that `kkt`, `ntk` and `rewind` take."""
    case = Case.of(attack, target)
    route = route_for(case, "equation")
    result = route.solve(case)
    return replace(result, diagnostics={"path": route.name, **result.diagnostics})


def table() -> str:
    takers = {None: "all", "auto": "`auto`", "equation": "all but `auto`"}
    rows = [f"| {r.name} | {r.when} | {r.why} | {takers[r.only]} |" for r in ROUTES]
    return "\n".join(["| route | when | why | taken by |", "|---|---|---|---|", *rows])


if __name__ == "__main__":
    print(table())
