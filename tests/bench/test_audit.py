import argparse
import os
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn

from bench import InputError
from bench.audit.command import AuditRequest, load_target
from bench.audit.truth import read_truth
from tests.conftest import digits, trial

SHAPE = ["--input-shape", "1x28x28"]


def network(outputs=2):
    """Its names sort in another order than its layers run."""
    torch.manual_seed(0)
    layers = {"flat": nn.Flatten(), "input": nn.Linear(784, 40), "a": nn.ReLU()}
    layers |= {"hidden": nn.Linear(40, 40), "b": nn.ReLU(), "classifier": nn.Linear(40, outputs)}
    return nn.Sequential(OrderedDict(layers))


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def training_checkpoint(state):
    moments = {"state": {0: {"exp_avg": torch.ones(40, 784)}}}
    extras = {"epoch": 3, "best": np.float64(0.9), "args": argparse.Namespace(lr=0.1)}
    return {"model_state_dict": prefixed(state, "module."), "optimizer": moments, **extras}


def save_from_gpu(state, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(state, path)


@pytest.mark.parametrize("outputs", [1, 2, 10])
@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        safetensors.torch.save_file,
        save_from_gpu,
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save(training_checkpoint(state), path),
        lambda state, path: torch.save({"model": prefixed(state, "_orig_mod.module.")}, path),
        *(
            lambda state, path, kind=kind: torch.save(
                {k: v.to(kind) for k, v in state.items()}, path
            )
            for kind in (torch.half, torch.bfloat16, torch.double)
        ),
    ],
)
def test_checkpoints_as_people_save_them(tmp_path, save, outputs):
    model, x = network(outputs), torch.rand(3, 1, 28, 28)
    save(model.state_dict(), tmp_path / "w")
    target, _ = load_target(AuditRequest(tmp_path / "w", "1x28x28", tmp_path, "0.5", "0.25"))
    torch.testing.assert_close(target.model(x), model((x - 0.5) / 0.25), atol=5e-3, rtol=0)
    assert target.num_classes == max(2, outputs)


def test_a_model_by_factory_or_from_timm(tmp_path, cli):
    layers = "nn.Conv2d(1, 2, 28), nn.Dropout(), nn.Flatten()"
    source = f"from torch import nn\ndef make(): return nn.Sequential({layers})"
    (tmp_path / "net.py").write_text(source)
    models = {
        f"{tmp_path / 'net.py'}:make": nn.Sequential(nn.Conv2d(1, 2, 28), nn.Flatten()),
        "timm:resnet10t": timm.create_model("resnet10t", in_chans=1, num_classes=5).eval(),
    }
    x = torch.rand(3, 1, 28, 28)
    for spec, model in models.items():
        torch.save({"state_dict": prefixed(model.state_dict(), "net.")}, tmp_path / "w")
        target, _ = load_target(AuditRequest(tmp_path / "w", "1x28x28", tmp_path, model=spec))
        torch.testing.assert_close(target.model(x), model(x))
    assert "no signal found" in cli("audit", "w", *SHAPE, "--model", spec, "--out", "out")[1]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("file", "flags", "cause"),
    [
        ("absent", [], "does not exist"),
        ("empty", [], "is empty"),
        ("cut", [], "truncated"),
        ("cut.safetensors", [], "truncated"),
        ("nan", [], "input.weight holds NaN"),
        ("whole", [], "torch.save(model.state_dict()"),
        ("trap", [], "could run code"),
        ("two", [], "several state dicts"),
        ("conv", [], "not a plain MLP"),
        ("huge", [], "past the limit of 100,000,000"),
        ("good", ["--input-shape", "3x32x32"], "the first layer takes 784"),
        ("good", ["--input-shape", "28x28x1"], "channels first"),
        ("good", ["--model", "timm:resnet10t"], "keys do not fit"),
        ("good", ["--model", "timm:resnet_18"], "did you mean 'resnet18'"),
        ("good", ["--mean", "0.1,0.2"], "has 2 values"),
        ("good", ["--mean", "128"], "divide"),
        ("good", ["--std", "0"], "above 0"),
        ("good", ["--train-data", "x"], "go together"),
    ],
)
def test_bad_input(cli, tmp_path, file, flags, cause):
    state = network().state_dict()
    contents = {
        "nan": state | {"input.weight": state["input.weight"] * torch.nan},
        "whole": network(),
        "trap": {"model": state, "extra": Trap()},
        "two": {"teacher": state, "student": state},
        "conv": nn.Conv2d(1, 2, 3).state_dict(),
        "huge": {"weight": torch.zeros(1, 1).expand(200_000, 784)},
    }
    path = tmp_path / file
    if file != "absent":
        (safetensors.torch.save_file if path.suffix else torch.save)(
            contents.get(file, state), path
        )
    if file.startswith(("cut", "empty")):
        path.write_bytes(path.read_bytes()[: 5000 * (file != "empty")])
    status, printed = cli("audit", file, *SHAPE, "--out", "out", *flags)
    assert status == 2 and cause in printed
    assert not (tmp_path / "out").exists() and not (tmp_path / "sprung").exists()


def write_folder(folder, images, mode="L", suffix=".png"):
    for index, image in enumerate(images):
        (folder / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert(mode).save(folder / f"class{index % 2}/{index}{suffix}")
    for stray in ("notes.txt", "class0/._0.png", ".DS_Store"):
        (folder / stray).write_text("not an image")


def test_the_same_images_in_any_form(tmp_path):
    images = digits()[0][:12]
    np.savez(tmp_path / "controls.npz", images=digits()[0][20:30])
    np.savez(tmp_path / "plain.npz", images=images)
    np.savez(tmp_path / "float.npz", images=images[::-1, None] / 255)
    np.savez(tmp_path / "rgb.npz", images=images[..., None].repeat(3, 3))
    for mode, suffix in (("L", ".BMP"), ("LA", ".png"), ("RGBA", ".PNG"), ("P", ".gif")):
        write_folder(tmp_path / mode, images, mode, suffix)
    plain, *others = (
        read_truth(tmp_path / name, tmp_path / "controls.npz", (1, 28, 28))[0].pixels
        for name in ("plain.npz", "float.npz", "rgb.npz", "L", "LA", "RGBA", "P")
    )
    assert len(plain) == 12 and all((plain == other).all() for other in others)
    with pytest.raises(InputError, match="it is 28x28, but the input is 32x32"):
        read_truth(tmp_path / "L", tmp_path / "L", (1, 32, 32))
    with pytest.raises(InputError, match="too small for SSIM"):
        read_truth(tmp_path / "L", tmp_path / "L", (1, 8, 8))


def test_an_audit_finds_and_names_what_leaks(cli, tmp_path):
    victim = trial("mlp")
    center, net = victim.victim.model
    torch.save(net.state_dict(), tmp_path / "w.pt")
    np.save(tmp_path / "mean.npy", center.mean.numpy())
    members = (victim._split.members().inputs[:, 0] * 255).round().astype(np.uint8)
    write_folder(tmp_path / "train", members)
    np.savez(tmp_path / "controls.npz", images=victim._split.controls().inputs[:200])
    flags = ["audit", "w.pt", *SHAPE, "--mean", "mean.npy"]

    assert cli(*flags, "--out", "blind")[0] == 0
    status, printed = cli(
        *flags, "--out", "out", "--train-data", "train", "--control-data", "controls.npz"
    )
    assert status == 0 and "10 of 10 training images were recovered" in printed
    leaks = pd.read_csv(tmp_path / "out/leaks.csv")
    assert set(leaks.file) == {f"class{index % 2}/{index}.png" for index in range(10)}
    assert sorted(leaks.candidate)[:8] == list(range(8))
    blind, scored = (
        np.load(tmp_path / f"{name}/candidates.npz")["images"] for name in ("blind", "out")
    )
    assert blind.dtype == np.float32 and (blind == scored).all()
    assert "plain MLP, 784-300-300-1" in (tmp_path / "out/report.html").read_text()


def test_an_untrained_network_gives_no_signal(cli, tmp_path):
    torch.save(network().state_dict(), tmp_path / "w.pt")
    assert cli("audit", "w.pt", *SHAPE, "--out", "out")[0] == 0
    page = (tmp_path / "out/report.html").read_text()
    assert "no signal found" in page and "does not prove privacy" in page
    assert np.load(tmp_path / "out/candidates.npz")["images"].shape == (0, 1, 28, 28)
