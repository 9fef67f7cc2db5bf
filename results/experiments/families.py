"""Makes families.csv: whether exposure reads one small model of each family of image classifiers.

    python -m results.experiments.families families.csv

Each model has random weights and fewer blocks than usual, and takes one step on three random
images. Its score should then tell those from nine others, and leave no changed weight unread.
"""

import argparse
import copy
import itertools
import re
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

from bench.machine import keep_freed_memory
from bench.pipeline.steps import numerics
from bench.scoring.margins import loss_scores
from bench.scoring.membership import network, whitening
from bench.scoring.membership.measuring import Start, measure_exposure
from bench.scoring.membership.reader import Files
from bench.scoring.outputs import outputs

MEMBERS = 3
FILES = 12
CLASSES = 3
STEP = 1e-3  # of each tensor's length
SIDES = (64, 96, 128, 224, 240, 256)
SMALL_NAMES = "test_|atto|femto|pico|nano|xxs|tiny|_ti|_t|_xs|small|_s|_b0|_m0|base"
NAMED = {"resnetv2_50x1_bit", "levit_128s", "tresnet_m", "convmixer_1024_20_ks9_p14"}
SHALLOW = "beit|deepseek|gemma4|naflex|qwen3|samvit"  # families with no small model
THIN = {
    "deepseek_vit_412m": {"embed_dim": 256, "num_heads": 4},
    "vgg11": {"mlp_ratio": 0.1},
    "mobilenetv5_base": {"channel_multiplier": 0.25},
}
TINY = {
    "perceiver": {"num_self_attends_per_block": 2, "d_latents": 64, "num_latents": 16},
    "efficientnet": {"width_coefficient": 0.5, "depth_coefficient": 0.5, "hidden_dim": 640},
}
NOT_OF_PIXELS = ["imagegpt", "shieldgemma2", "siglip2"]  # they take tokens, text or patches
NARROW = {"hidden_size": 96, "intermediate_size": 128, "num_attention_heads": 2}


class Logits(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(pixel_values=x)[0]


def smallest(family):
    """Guess the smallest of a timm family's models, by the words and the numbers in its name."""

    def size(name):
        words = [word in name for word in SMALL_NAMES.split("|")]
        return (words + [True]).index(True), [int(each) for each in re.findall(r"\d+", name)]

    names = timm.list_models(module=family)
    return min(set(names) & NAMED or names, key=size)


def from_timm(name, side):
    options = dict(THIN.get(name, {}))
    if re.match(SHALLOW, name):
        options["depth"] = 2
    if timm.get_pretrained_cfg(name).fixed_input_size:
        options["img_size"] = side
    return timm.create_model(name, num_classes=CLASSES, **options)


def from_transformers(kind, side):
    config = transformers.AutoConfig.for_model(kind, num_labels=CLASSES, **TINY.get(kind, {}))
    vision = getattr(config, "vision_config", config)
    if isinstance(getattr(vision, "num_attention_heads", None), int) and kind != "mobilevit":
        vision.update(NARROW | {"num_hidden_layers": 2})
    if isinstance(getattr(vision, "image_size", None), int):
        vision.image_size = side
    names = np.atleast_1d(MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES[kind])
    return Logits(getattr(transformers, names[0])(config))


def shortened(model):
    """Drop each block past the second that has the very shapes of the one before it."""
    for blocks in list(model.modules()):
        if type(blocks) in (nn.Sequential, nn.ModuleList):
            shapes = [[each.shape for each in block.parameters()] for block in blocks]
            names = list(blocks._modules)
            while len(names) > 2 and shapes[-1] and shapes[-1] == shapes[-2] == shapes[-3]:
                delattr(blocks, names.pop())
                shapes.pop()
    return model


@torch.no_grad()
def started(build):
    """Return the model at the smallest side that it takes, with no dead layer, and its images."""
    for side, shorten in itertools.product(SIDES, (True, False)):
        x = torch.rand(FILES, 3, side, side)
        try:
            model = (shortened(build(side)) if shorten else build(side)).eval()
            model(x[:1])
            break
        except Exception:
            if side == SIDES[-1] and not shorten:
                raise
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-3:
            parameter.normal_(0, 0.05)
    for norm in model.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            norm.train().momentum = 1.0
    model(torch.rand_like(x))
    return model.train().eval(), x


def measure(build):
    torch.manual_seed(0)
    try:
        model, x = started(build)
    except Exception as error:
        return {"unbuilt": repr(error)[:100]}
    start, labels = copy.deepcopy(model.train()).eval(), torch.arange(FILES) % CLASSES
    F.cross_entropy(model.eval()(x[:MEMBERS]), labels[:MEMBERS]).backward()
    for weight in (each for each in model.parameters() if each.grad is not None):
        weight.data -= STEP * weight.data.norm() * weight.grad / (weight.grad.norm() + 1e-12)
    model.requires_grad_(False).train().eval().zero_grad()
    x, labels = x.numpy(), labels.numpy()
    files = Files(x[:MEMBERS], x[MEMBERS:], labels, labels, loss_scores(outputs(model, x), labels))
    try:
        found = measure_exposure(model, Start("start", start), files, ["none"])
    except Exception as error:
        return {"error": repr(error)[:200]}
    return {"unread_change": found.unread_change, "auc": found.witnesses["body"].auc}


@numerics()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="rows that it holds are not made again")
    args = parser.parse_args()
    keep_freed_memory()
    whitening.MOST_ENTRIES = 768**2  # which is quicker
    network.CHEAP_MULTIPLICATIONS = 0  # so that each is read as it would be at its usual size
    names = map(smallest, timm.list_modules())
    builds = {f"timm:{name}": partial(from_timm, name) for name in names}
    for kind in sorted(MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES.keys() - NOT_OF_PIXELS):
        builds[f"hf:{kind}"] = partial(from_transformers, kind)
    rows = pd.read_csv(args.table).to_dict("records") if args.table.exists() else []
    for name in (each for each in builds if each not in {row["model"] for row in rows}):
        began = time.process_time()
        rows.append({"model": name, **measure(builds[name])})
        rows[-1]["seconds"] = np.round(time.process_time() - began, 1)
        pd.DataFrame(rows).round(4).to_csv(args.table, index=False)


if __name__ == "__main__":
    main()
