"""The advice can be carried out as it stands, and a page that is passed on holds no path."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from bench.audit.pages.advice import advice, remedies
from bench.audit.pages.advice.steps import recipe
from bench.audit.pages.figures import figures
from bench.audit.pages.overview import answers
from bench.audit.request import AuditRequest
from bench.audit.result import AuditResult
from bench.audit.spelling import as_a_call, as_a_command, masked
from bench.audit.verdict import Check, doubt
from tests.audit.conftest import write_folder
from tests.conftest import digits

PUBLISHED = Path(__file__).parents[2] / "results/published"
REQUEST = AuditRequest("w.pt", train_data="my photos", control_data="unseen", out=Path("out"))


def result(verdict, *codes, **figures):
    checks = dict.fromkeys(("reading", "pictures", "membership"), Check("not-tested", ""))
    remarks = [doubt(code, "") for code in codes]
    return AuditResult(format=1, verdict=verdict, checks=checks, remarks=remarks, **figures)


def test_the_command_is_the_one_that_was_typed(cli, monkeypatch):
    typed = "audit 'my w.pt' --input-shape 1x28x28 --mean 0.1,0.2 --augment flip --augment crop"
    typed += " --attack '{name = \"kkt\"}' --plugin p.py --time-limit 5.0 --out out"
    requests = []

    def note(request, *_):
        requests.append(request)
        raise KeyboardInterrupt

    monkeypatch.setattr("bench.audit.run.audit", note)
    cli(*shlex.split(typed))
    assert as_a_command(requests[0]) == f"trainrecon {typed}"


def test_objects_make_it_a_call():
    request = AuditRequest(nn.Flatten(), (1, 2, 3), mean=np.zeros(3), train_data=Path("a"))
    assert as_a_command(request) is None
    call = "bench.audit_model(model, input_shape=[1, 2, 3], mean=mean, train_data='a')"
    assert as_a_call(request) == call


def test_masking_leaves_no_path():
    paths = dict.fromkeys(("train_data", "initial", "out", "model", "mean"), "secret")
    paths |= {"control_data": Path("/secret/secret.npz"), "transform": "secret.py:secret"}
    paths |= {"plugins": ["secret"], "attacks": ["auto", '{name = "a", file = "secret"}']}
    paths |= {"augment": ["flip", lambda image: image], "std": "secret/1"}
    request = AuditRequest("/secret/w.pt", "3x8x8", base="hf:/secret/deep/base", **paths)
    command = as_a_command(masked(request))
    assert "secret" not in command
    for kept in ("audit w.pt", "--base base", "3x8x8", "--attack auto", "--augment flip"):
        assert kept in command
    assert "hf:google/vit" in as_a_command(masked(replace(request, base="hf:google/vit")))


@pytest.mark.parametrize(
    ("code", "given", "wanted", "unwanted"),
    [
        ("no-files", {"train_data": None, "control_data": None}, "--train-data", "None"),
        ("out-of-time", {"time_limit": 5}, "'my photos'", "--time-limit"),
        ("auto-not-run", {"attacks": ["none"]}, "audit w.pt", "--attack"),
        ("scores-reversed", {}, "--train-data unseen", "--control-data unseen"),
        ("rate-uncertain", {}, "--control-data MORE", "--tolerate"),
    ],
)
def test_the_first_command_answers_the_remark(code, given, wanted, unwanted):
    command = advice(result("inconclusive", code), replace(REQUEST, **given))[0].code
    assert wanted in command and unwanted not in command


@pytest.mark.parametrize(
    ("start", "said"),
    [("rewound start", "The audit computed"), ("initial weights", "You gave"), (None, "DP-SGD")],
)
def test_a_start_is_called_computed_only_if_it_was(start, said):
    text = " ".join(step.text for step in advice(result("leaks", start=start), REQUEST))
    assert said in text and ("computed" in text) == (start == "rewound start")


def test_the_remedy_gives_the_published_figures():
    def rows(table, backbone, remedy, epsilon=0):
        found = pd.read_csv(PUBLISHED / f"{table}.csv").fillna({"epsilon": 0})
        return (
            found.set_index(["backbone", "remedy", "epsilon"])
            .sort_index()
            .loc[[(backbone, remedy, epsilon)]]
        )

    tuned = rows("remedies", "ResNet-18", "every layer tuned").mean()
    plain = rows("remedies", "DINOv2", "a head alone").mean()
    weaker = rows("remedies", "ResNet-18", "a private head", 4).mean()
    few, many = (rows(e, "DINOv2", "a private head", 4) for e in ("remedies", "remedies-cifar"))
    own = few.mean()
    for said in (
        f"{own.exposure_rate:.1%} of the files at an accuracy of {own.control_accuracy:.0%}",
        f"exposed {tuned.exposure_rate:.0%} at {tuned.control_accuracy:.0%}",
        f"ResNet-18 it was {weaker.control_accuracy:.0%}",
        f"cleared on {(few.exposure_high <= 0.05).sum()} of {len(few)} seeds",
        f"images it cleared on {(many.exposure_high <= 0.05).sum()} of {len(many)}",
        f"plain head exposed {plain.exposure_rate:.0%}",
    ):
        assert said in remedies.PRIVATE_HEAD


@pytest.mark.filterwarnings("ignore")  # of backward hooks, from Opacus
@pytest.mark.slow
def test_private_training_learns_by_noise_that_no_seed_repeats(tmp_path, monkeypatch):
    pytest.importorskip("opacus")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "urandom", np.random.default_rng(0).bytes)
    images, labels = (torch.tensor(each[:600]) for each in digits())
    x, weights = images[:, ::2, ::2] / 255, []
    for _ in range(2):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(196, 10))
        dataset = torch.utils.data.TensorDataset(x, labels.long())
        exec(recipe("private_training", REQUEST), {"model": model, "dataset": dataset})
        weights.append(torch.load("private.pt")["1.weight"])
    assert (model(x).argmax(1) == labels).float().mean() > 0.5
    assert not torch.allclose(*weights, atol=1e-3)


def test_the_random_split_puts_each_file_in_one_part(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = (each[:60] for each in digits())
    write_folder(tmp_path / "my photos", images)
    np.savez("all.npz", images=images, labels=labels)
    for files in ("my photos", "all.npz"):
        exec(recipe("random_split", replace(REQUEST, train_data=files)), {})
    names = [file.name for file in tmp_path.glob("split/*/class*/*.png")]
    assert len(names) == len(set(names)) == 60
    assert sum(len(np.load(file)["labels"]) for file in tmp_path.glob("split-*.npz")) == 60


def test_an_alarm_by_the_area_does_not_begin_with_a_zero():
    counts = {"files": 120, "exposed": 0, "exposure_rate": 0, "exposure_auc": 0.95}
    first, second = answers(result("leaks", found=["membership"], tolerate=0.05, **counts)).how_many
    assert "95% of the time" in first and "0 of 120" in second


@pytest.mark.parametrize("code", ["misfit", "underfitted"])
def test_a_poor_accuracy_is_no_sign_of_being_read_right(code):
    *_, (_, value, meaning) = figures(result("inconclusive", code, files=40, accuracy=0.025))
    assert value == "2.5%" and "read right" not in meaning
