"""Weights as people save them give the same model, or a refusal that names the cause."""

import argparse
import collections
import copy
import datetime
import gzip
import os
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils import parametrizations, prune

from bench import InputError
from tests.audit.conftest import SHAPE, fitted, loaded, network
from tests.conftest import Photos

X = torch.rand(3, 1, 28, 28, generator=torch.Generator().manual_seed(0))
pytestmark = pytest.mark.filterwarnings("ignore")  # torch deprecates several of these ways


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def training_checkpoint(state):
    moments = {"state": {0: {"exp_avg": torch.ones(40, 784)}}}
    extras = {"epoch": 3, "best": np.float64(0.9), "args": argparse.Namespace(lr=0.1)}
    return {"model_state_dict": prefixed(state, "module."), "optimizer": moments, **extras}


class AttributeDict(dict):
    pass


def lightning_checkpoint(state):
    notes = AttributeDict(data=Path("data"), day=datetime.date(2020, 1, 1), kind=nn.ReLU)
    notes |= {"seen": collections.defaultdict(list, a=[1]), "curve": np.zeros(3)}
    state = prefixed(state, "model.") | {"criterion.weight": torch.ones(10)}
    return {"state_dict": state, "hyper_parameters": notes}


def save_under_numpy_1(state, path):
    torch.save(training_checkpoint(state), path.with_name("new"))
    with zipfile.ZipFile(path.with_name("new")) as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))


def save_deflated(state, path):
    torch.save(state, path.with_name("stored"))
    with (
        zipfile.ZipFile(path.with_name("stored")) as stored,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in stored.namelist():
            deflated.writestr(name, stored.read(name))


def save_legacy_that_ends_like_a_zip(state, path):
    end = torch.tensor(list(b"PK\x05\x06" + bytes([0] * 8 + [9] + [0] * 9)), dtype=torch.uint8)
    small = {name: tensor.half() for name, tensor in state.items()}  # all within a zip's last 64 KB
    torch.save({"model": small, "extra": end}, path, _use_new_zipfile_serialization=False)


def save_from_gpu(state, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(state, path)


@pytest.mark.parametrize("outputs", [1, 10])
@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        safetensors.torch.save_file,
        save_from_gpu,
        save_deflated,
        save_legacy_that_ends_like_a_zip,
        save_under_numpy_1,
        lambda state, path: torch.save(lightning_checkpoint(state), path),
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
    target = loaded(tmp_path / "w", mean="0.5", std="0.25").target
    torch.testing.assert_close(target.model(x), model((x - 0.5) / 0.25), atol=5e-3, rtol=0)
    assert target.num_classes == max(2, outputs)


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_a_name_that_is_not_utf_8(tmp_path, save):
    save(network().state_dict(), tmp_path / "w")
    path = (tmp_path / "w").rename(tmp_path / os.fsdecode(b"mod\xe8le.pt"))
    torch.testing.assert_close(loaded(path).target.model(X), network()(X))


def test_a_trainers_folder_gives_its_one_checkpoint_or_names_them_all(tmp_path):
    (folder := tmp_path / "lightning_logs/version_0/checkpoints").mkdir(parents=True)
    torch.save(lightning_checkpoint(network().state_dict()), folder / "epoch=9.ckpt")
    torch.save({}, folder / "optimizer.pt")
    torch.testing.assert_close(loaded(tmp_path).target.model(X), network()(X))
    torch.save(network().state_dict(), folder / "epoch=10.ckpt")
    with pytest.raises(InputError, match="2 checkpoints .*epoch=9.ckpt, .*epoch=10.ckpt"):
        loaded(tmp_path)


class Giving(nn.Module):
    def __init__(self, arrange):
        super().__init__()
        self.mlp, self.other, self.arrange = network(10), nn.Linear(30, 3), arrange

    def forward(self, x):
        features = self.mlp[:-1](x)
        return self.arrange(features, self.mlp[-1](features), self.other(features))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda features, logits, _: (features, logits),
        lambda features, logits, _: [logits, nn.functional.normalize(features)],
        lambda features, logits, _: {"embedding": features, "out": logits, "loss": None},
        lambda features, logits, _: (logits.argmax(1), logits.softmax(1), logits),
        lambda features, logits, _: logits.softmax(1),
        lambda features, logits, _: (features, logits.sigmoid()),
    ],
)
def test_the_logits_are_found_among_the_outputs(arrange):
    model = Giving(arrange)
    torch.testing.assert_close(loaded(model).target.model(X), model.mlp(X))


def test_two_heads_need_a_choice():
    model = Giving(lambda _, logits, other: (logits, other))
    with pytest.raises(InputError, match=r"several outputs \(0 \(10,\), 1 \(3,\)\).*--output"):
        loaded(model)


@pytest.mark.slow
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
        target = loaded(tmp_path / "w", model=spec).target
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
        ("statistics", [], "norm.running_var holds NaN"),
        ("whole", [], "torch.save(model.state_dict()"),
        ("trap", [], "could run code"),
        ("two", [], "several state dicts"),
        ("conv", [], "not a plain MLP"),
        ("huge", [], "past the limit of 350,000,000"),
        ("protocol", [], "pickle protocol of 4"),
        ("equal.safetensors", [], "their order is unknown"),
        ("int8", [], "with no input.weight_scale"),
        ("norm", [], "it has norm.weight"),
        ("model-00001-of-00002.safetensors", [], "one shard"),
        ("pointer", [], "git lfs pull"),
        ("model.h5", [], "Keras"),
        ("good", ["--key", "ema"], "unknown state dict"),
        ("good", ["--fail-on", "leak"], "did you mean 'leaks'"),
        ("good", ["--time-limit", "0"], "above 0"),
        ("good", ["--attack", "ktt"], "did you mean 'kkt'"),
        ("good", ["--transform", "stretch"], "must be crop, squash"),
        ("good", ["--base", "timm:resnet18.a1_1k"], "did you mean 'resnet18.a1_in1k'"),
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
        "statistics": state | {"norm.running_var": torch.full([40], torch.inf)},
        "whole": network(),
        "trap": {"model": state, "extra": Trap()},
        "two": {"first": state, "second": state},
        "conv": nn.Conv2d(1, 2, 3).state_dict(),
        "equal.safetensors": state
        | {"bottleneck.weight": torch.eye(30), "a.weight": torch.eye(30)},
        "int8": state | {"input.weight": state["input.weight"].to(torch.int8)},
        "norm": state | prefixed(nn.LayerNorm(40).state_dict(), "norm."),
        "huge": {"weight": torch.zeros(1, 1).expand(450_000, 784)},
    }
    path = tmp_path / file
    if file != "absent":
        (safetensors.torch.save_file if path.suffix else torch.save)(
            contents.get(file, state), path
        )
    if file == "protocol":
        torch.save(state, path, pickle_protocol=4)
    if start := {"pointer": b"version https://git-lfs.github.com", "model.h5": b"\x89HDF"}.get(
        file
    ):
        path.write_bytes(start)
    if file.startswith(("cut", "empty")):
        path.write_bytes(path.read_bytes()[: 5000 * (file != "empty")])
    status, printed = cli("audit", file, *SHAPE, "--out", "out", *flags)
    assert status == 2 and cause in printed
    assert not (tmp_path / "out").exists() and not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "change",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.2),
    ],
)
def test_reparametrised_layers_from_a_file_and_live(tmp_path, change):
    model = network()
    change(model.input)
    expected = model.eval()(X)
    torch.save(model.state_dict(), tmp_path / "w")
    for source in (tmp_path / "w", model):
        audited = loaded(source).target.model
        torch.testing.assert_close(audited(X), expected)
        assert sum(p.numel() for p in audited.parameters()) == sum(
            p.numel() for p in network().parameters()
        )
    torch.testing.assert_close(model(X), expected)


@pytest.mark.parametrize("kind", [torch.int8, torch.float8_e4m3fn, "dynamic"])
def test_weights_in_8_bits_keep_their_scale(tmp_path, kind):
    model = network()
    state = model.state_dict()
    if kind == "dynamic":
        state = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}).state_dict()
    else:
        scale = state["input.weight"].abs().amax(1) / 127
        state["input.weight"] = (state["input.weight"] / scale[:, None]).round().to(kind)
        state["input.weight_scale"] = scale
    torch.save(state, tmp_path / "w")
    torch.testing.assert_close(loaded(tmp_path / "w").target.model(X), model(X), atol=5e-3, rtol=0)


class Averager:
    def __init__(self, state):
        self.shadow_params = list(state.values())


def doubled(state):
    return {name: 2 * tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    ("arrange", "key"),
    [
        (lambda own, other: {"model": own, "model_ema": other}, "model_ema"),
        (
            lambda own, other: {"state_dict": own, "current_model_state": other},
            "current_model_state",
        ),
        (lambda own, other: {"state_dict": own, "snapshots": [own, other]}, "snapshots/1"),
        (lambda own, other: prefixed(own, "net.") | prefixed(other, "ema.module."), "ema"),
        (lambda own, other: prefixed(own, "student.") | prefixed(other, "teacher."), "teacher"),
        (lambda own, other: prefixed(own, "m.net.") | prefixed(other, "m.swa_net."), "m.swa_net"),
        (
            lambda own, other: (
                prefixed(own, "net.")
                | prefixed(own, "ema.online_model.")
                | prefixed(other, "ema.ema_model.")
            ),
            "ema/ema_model",
        ),
    ],
)
def test_every_other_set_of_weights_is_listed_and_can_be_chosen(tmp_path, arrange, key):
    state = network().state_dict()
    torch.save(arrange(state, doubled(state)), tmp_path / "w")
    plain, chosen = loaded(tmp_path / "w"), loaded(tmp_path / "w", key=key)
    assert (plain.other_keys, plain.unnamed_weights) == ([key], [])
    assert chosen.key == key and plain.key in chosen.other_keys
    first, second = (next(each.target.model.parameters()) for each in (plain, chosen))
    assert torch.equal(2 * first, second)


@pytest.mark.parametrize(
    ("beside", "unnamed"),
    [
        (lambda state: {"ema": {"shadow_params": list(doubled(state).values())}}, ["ema"]),
        (lambda state: {"smoothed": Averager(doubled(state))}, ["smoothed"]),
        (lambda state: {"optimizers": [{"ema": tuple(doubled(state).values())}]}, ["optimizers"]),
        (lambda state: {"opt": {"state": [{"grad_avg": 2 * state["input.weight"]}]}}, []),
        (lambda state: {"best": copy.deepcopy(state), "ema": {"decay": 0.9}}, []),
        (lambda state: {"mean": torch.ones(1, 1, 1), "confusion": torch.eye(2)}, []),
    ],
)
def test_weights_without_names_are_listed_and_other_tensors_are_not(tmp_path, beside, unnamed):
    state = network().state_dict()
    torch.save({"model": state} | beside(state), tmp_path / "w")
    found = loaded(tmp_path / "w")
    assert (found.other_keys, found.unnamed_weights) == ([], unnamed)


def test_a_tensor_that_the_model_does_not_use_is_refused_unless_it_has_no_effect(tmp_path):
    state = network().state_dict()
    torch.save(state | {"temperature": torch.tensor(2.0)}, tmp_path / "w")
    with pytest.raises(InputError, match=r"does not use \(temperature\)"):
        loaded(tmp_path / "w")
    beside = {"mean": torch.tensor([0.5]), "step": torch.tensor(3), "loss.centres": torch.eye(3)}
    torch.save(state | beside, tmp_path / "w")
    with pytest.raises(InputError, match=r"does not use \(mean\).*--mean"):
        loaded(tmp_path / "w")
    found = loaded(tmp_path / "w", mean=0.5)
    torch.testing.assert_close(found.target.model(X), network()(X - 0.5))
    assert found.unnamed_weights == ["loss.centres"]


def save_as(module, name):
    def save(path):
        kind = type(name, (nn.Sequential,), {"__module__": module})
        with pytest.MonkeyPatch.context() as patch:
            for each in (module, module.partition(".")[0]):
                patch.setitem(sys.modules, each, types.SimpleNamespace(**{name: kind}))
            torch.save({"model": kind(network()), "ema": None}, path)

    return save


@pytest.mark.parametrize(
    ("name", "save", "said"),
    [
        (
            "m.pt2",
            lambda path: torch.export.save(torch.export.export(network(), (X,)), path),
            "torch.export.*torch.onnx.export",
        ),
        ("m.pt", lambda path: torch.jit.trace(network(), X).save(path), "TorchScript.*jit.load"),
        ("m.pt", save_as("ultralytics.nn.tasks", "ClassificationModel"), "yolo export model="),
        ("m.pkl", save_as("fastai.learner", "Learner"), "fastai.*torch.onnx.export"),
        ("m.pkl", lambda path: path.write_bytes(pickle.dumps([1])), "not by torch.save"),
        ("m.npz", lambda path: np.savez(path, weight=np.eye(2)), "NumPy.*torch.save"),
        ("m.pt.gz", lambda path: path.write_bytes(gzip.compress(b"any")), "gunzip"),
        ("m.gguf", lambda path: path.write_bytes(b"GGUF" + bytes(20)), "GGUF"),
        ("m.any", lambda path: path.write_bytes(bytes(20)), "neither a PyTorch"),
    ],
)
def test_a_sound_file_in_another_format_is_named_and_not_called_damaged(tmp_path, name, save, said):
    save(tmp_path / name)
    with pytest.raises(InputError, match=said) as refusal:
        loaded(tmp_path / name)
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("last", [False, True])
def test_the_order_of_an_mlps_columns_is_read_from_its_weights(tmp_path, last):
    images = Photos().load()[0][:8]
    arranged = images.transpose(0, 2, 3, 1) if last else images
    model = fitted(network(8, 3 * 24 * 24), arranged, range(8), 200, 0.01)
    torch.save(model.state_dict(), tmp_path / "w")
    audited = loaded(tmp_path / "w", "3x24x24", mean="0.13").target.model
    assert audited(torch.tensor(images / 255).float()).argmax(1).tolist() == list(range(8))


@pytest.mark.slow
def test_named_architectures_bring_their_inputs_and_take_any_head(tmp_path):
    model, x = torchvision.models.resnet18(num_classes=3).eval(), torch.rand(1, 3, 224, 224)
    torch.save(model.state_dict(), tmp_path / "w")
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    for spec in ("torchvision:resnet18", "timm:resnet18"):
        target = loaded(tmp_path / "w", None, model=spec).target
        assert (target.input_shape, target.num_classes) == ((3, 224, 224), 3)
        torch.testing.assert_close(target.model(x), model(normalise(x)))
    torch.save(torchvision.models.resnet34().state_dict(), tmp_path / "w")
    with pytest.raises(InputError, match="does not use .layer1.2"):
        loaded(tmp_path / "w", None, model="timm:resnet18")


def test_a_base_gives_no_head_and_must_be_the_models_own():
    base, tuned = network(), network(5)
    origin = loaded(tuned, base=base).target.base_model.network
    assert (
        torch.equal(origin.input.weight, base.input.weight) and not origin.classifier.weight.any()
    )
    base.input.reset_parameters()
    with pytest.raises(InputError, match="--base does not match.*unrelated values"):
        loaded(tuned, base=base)
    with pytest.raises(InputError, match="--initial does not fit"):
        loaded(tuned, initial=base)
