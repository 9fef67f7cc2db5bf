"""A cell's picture, as PNG bytes."""

import io

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from torch import nn

from attacks.numerics.ranking import point_stages
from bench.datasets.arrays import as_pixels
from bench.datasets.split import Samples
from bench.datasets.stack import Pixels
from bench.scoring.images import Matches, likenesses
from bench.scoring.outputs import outputs

SHOWN = 12
TILE, GAP, MARGIN, CAPTION = 64, 4, 62, 18  # pixels
INK, PASSED, IDENTIFIED = "#555555", "#00704a", "#0060a0"


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def tile(pixels: np.ndarray) -> Image.Image:
    """A (C, H, W) image, enlarged by a whole factor so that no pixel is smoothed."""
    values = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    image = Image.fromarray(values.transpose(1, 2, 0) if len(values) == 3 else values[0])
    image.thumbnail((2 * TILE, 2 * TILE))
    factor = max(1, round(TILE / max(image.size)))
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)


def sheet(rows: dict[str, list[np.ndarray]], captions: list[tuple[str, str]]) -> bytes:
    """Named rows of images, with a (text, colour) caption under each column."""
    tiles = {name: [tile(pixels) for pixels in row] for name, row in rows.items()}
    width, height = next((row[0].size for row in tiles.values() if row), (TILE, TILE))
    across, down = width + GAP, height + GAP
    size = (MARGIN + len(captions) * across, len(rows) * down + CAPTION)
    page = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for level, (name, row) in enumerate(tiles.items()):
        draw.text((MARGIN - 8, level * down + height // 2), name, INK, font, "rm")
        for column, image in enumerate(row):
            page.paste(image, (MARGIN + column * across, level * down))
    for column, (text, colour) in enumerate(captions):
        draw.text(
            (MARGIN + column * across + width // 2, len(rows) * down), text, colour, font, "ma"
        )
    return png(page)


def gallery(images: Pixels, controls: Pixels, candidates: np.ndarray, matches: Matches) -> bytes:
    """The best matches: the true image, its candidate, and that candidate's closest control."""
    shown_only = matches.identified & ~matches.recovered
    merit = np.where(shown_only, matches.likeness, matches.ssim)
    order = np.lexsort((-merit, ~matches.identified, ~matches.recovered))
    chosen = np.where(shown_only, matches.identifying, matches.candidate)
    best = order[chosen[order] >= 0][:SHOWN]
    rebuilt, rivals, by_layout = candidates[chosen[best]], matches.rival[best], shown_only[best]
    if by_layout.any():
        rivals[by_layout] = likenesses(controls, rebuilt[by_layout]).argmax(0)
    rows = {
        "true": list(as_pixels(images[best])),
        "rebuilt": list(rebuilt),
        "unseen": list(as_pixels(controls[rivals])),
    }
    captions = [
        ("identified", IDENTIFIED)
        if shown_only[i]
        else (f"{matches.ssim[i]:.2f} yes", PASSED)
        if matches.recovered[i]
        else (f"{matches.ssim[i]:.2f} no", INK)
        for i in best
    ]
    return sheet(rows, captions)


def stages(
    model: nn.Module, members: Samples, candidates: np.ndarray, multipliers: np.ndarray | None
) -> bytes:
    """2D candidates over the decision boundary, at each stage of the paper's clean-up."""
    weights = torch.ones(len(candidates)) if multipliers is None else torch.tensor(multipliers)
    strong, distinct = point_stages(torch.tensor(candidates), weights)
    panels = {
        "training points": candidates[:0],
        f"{len(candidates)} candidates": candidates,
        f"{int(strong.sum())} with a large λ": candidates[strong.numpy()],
        f"{int(distinct.sum())} after merging": candidates[distinct.numpy()],
    }
    axis = np.linspace(-2, 2, 161, dtype=np.float32)
    plane = np.stack(np.meshgrid(axis, axis), -1)
    side = outputs(model, plane.reshape(-1, 2)).reshape(plane.shape[:2])
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for axes, (title, points) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.contourf(axis, axis, side, [-np.inf, 0, np.inf], colors=["#d6e6f4", "#fbe0cc"])
        edges = np.where(members.labels, "#d55e00", "#0072b2")
        axes.scatter(*members.inputs.T, s=60, facecolors="none", edgecolors=edges)
        axes.scatter(*points.T, s=9, color="black")
        axes.set(title=title, aspect="equal", xticks=[], yticks=[], xlim=(-2, 2), ylim=(-2, 2))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()
