"""The guide's code and commands, from a model that leaks to one that passes, on small images."""

import json
import random
import re
import secrets
import shlex
from pathlib import Path

import pytest
import torch
from PIL import Image

import bench
from bench.audit.pages.advice.remedies import BACKBONE
from bench.audit.pages.advice.steps import recipe
from bench.audit.request import AuditRequest
from tests.audit.conftest import write_folder
from tests.conftest import Photos, digits

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    return (
        found if language == "python" else [shlex.split(e.replace("\\\n", ""))[1:] for e in found]
    )


@pytest.mark.slow
def test_the_guide_finds_the_leak(cli, tmp_path, monkeypatch, pretrained):
    images = Photos(side=48).load()[0].transpose(0, 2, 3, 1)
    write_folder(tmp_path / "photos/train", images[:8], suffix=".jpg")
    write_folder(tmp_path / "photos/unseen", images[8:48], suffix=".jpg")
    (training, call), (audit, compare, gate) = (
        blocks("guides/audit.md", "python"),
        blocks("guides/audit.md", "sh"),
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bench.scoring.membership.whitening.MOST_ENTRIES", 1024**2)  # quicker
    exec(training.replace("config(model", "config({'input_size': (3, 40, 40)}, model"), names := {})
    brief = ["--input-shape", "3x40x40", "--attack", "none", "--augment", "none"]
    assert cli(*audit, *brief)[0] == 0
    status, printed = cli(*gate, *brief)
    assert status == 3 and "Verdict: leaks" in printed
    facts = json.loads((tmp_path / "before/audit.json").read_text())
    assert (facts["verdict"], facts["files"]) == ("leaks", 8) and facts["exposed"] >= 6
    assert BACKBONE in facts["advice"][0] and facts["base"] == "timm:resnet18.tv_in1k"
    brief = "input_shape='3x40x40', attacks=['none'], augment='none', out='after'"
    exec(call.replace("time_limit=600", brief), names)
    assert names["result"].verdict == "leaks" and cli(*compare)[0] == 0


@pytest.mark.filterwarnings("ignore")  # of backward hooks, from Opacus
@pytest.mark.slow
def test_the_private_head_passes(cli, tmp_path, monkeypatch):
    """A backbone of random weights on digits stands in for DINOv2 on photographs."""
    pytest.importorskip("opacus")
    transformers = pytest.importorskip("transformers")
    for index, (image, label) in enumerate(zip(*(each[:2000] for each in digits()), strict=True)):
        folder = tmp_path / "photos" / ("train" if index < 600 else "unseen") / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Dinov2Config(image_size=14, patch_size=14, **sizes)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "base")
    scale = {"image_mean": [0.13] * 3, "image_std": [0.3] * 3}
    transformers.ViTImageProcessor(size=14, **scale).save_pretrained(tmp_path / "base")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(secrets, "SystemRandom", lambda: random.Random(0))
    exec(blocks("guides/fix-a-leak.md", "python")[0].replace("facebook/dinov2-small", "base"), {})
    command = [
        "base" if "dinov2" in word else word for word in blocks("guides/fix-a-leak.md", "sh")[0]
    ]
    assert cli(*command)[0] == 0
    facts = json.loads((tmp_path / "after/audit.json").read_text())
    assert facts["verdict"] == "nothing-found", facts["reasons"]
    assert facts["epsilon_at_least"] < 4 and facts["control_accuracy"] > 0.5


def test_the_guide_has_the_code_that_the_advice_gives():
    request = AuditRequest("weights.pt", train_data="photos/train")
    codes = [recipe(name, request, backbone=BACKBONE) for name in ("private_head", "secure_start")]
    assert [block.strip() for block in blocks("guides/fix-a-leak.md", "python")] == codes


def test_no_time_to_read_the_controls_is_not_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.audit.run.READING_SHARE", -1.0)  # so one file of each set is read
    images = Photos().load()[0].transpose(0, 2, 3, 1)
    write_folder(tmp_path / "train", images[:4])
    write_folder(tmp_path / "unseen", images[4:24])
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 2))
    data = {"train_data": tmp_path / "train", "control_data": tmp_path / "unseen"}
    result = bench.audit_model(model, "3x24x24", time_limit=600, quiet=True, **data)
    assert result.verdict == "inconclusive" and "Time ran out" in " ".join(result.reasons)
