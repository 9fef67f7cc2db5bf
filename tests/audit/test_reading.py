"""Folders, labels and files as teams really have them."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import bench
from attacks import Attack, Reconstruction
from bench.datasets.files import read_files
from bench.datasets.numbering import unusual_numbering, usual_numberings
from tests.audit.conftest import fitted, network, write_folder
from tests.audit.test_checkpoints import Giving
from tests.conftest import Photos, digits

IMAGES, LABELS = digits()


class Echo(Attack):
    pixels: list

    def reconstruct(self, target):
        return Reconstruction(torch.tensor(self.pixels))


def test_the_orders_in_which_libraries_number_classes():
    ways = usual_numberings(["B10", "a2", "b9"], 3, [])
    assert {tuple(way) for way in ways} >= {("B10", "a2", "b9"), ("a2", "b9", "B10")}
    given, own = list("abc" * 8), {"a": 3, "b": 0, "c": 2}
    assert unusual_numbering(given, np.array([own[name] for name in given]), 4) == own
    assert unusual_numbering(list("abc"), np.array([2, 0, 1]), 3) is None  # any answers would fit
    assert unusual_numbering(given, np.random.default_rng(0).integers(0, 3, 24), 3) is None


def test_damaged_metadata_and_frames_stop_nothing(tmp_path):
    picture, exif = Image.fromarray(IMAGES[0]), Image.Exif()
    exif[274], exif[282] = 3, 72
    picture.save(tmp_path / "bad.png", exif=b"Exif\0\0not a TIFF header")
    wrong_type = exif.tobytes().replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x02")
    picture.rotate(180).save(tmp_path / "turned.jpg", exif=wrong_type, quality=100)
    picture.save(gif := tmp_path / "whole.gif", save_all=True, append_images=[picture.rotate(90)])
    second = gif.read_bytes().rindex(b"\x21\xf9\x04")
    for cut in (3, 12):
        (tmp_path / f"cut{cut}.gif").write_bytes(gif.read_bytes()[: second + cut])
    files = read_files(tmp_path, (1, 28, 28))
    assert len(files.names) == 5 and np.abs(files.raw[:].astype(int) - IMAGES[0]).max() <= 2


@pytest.fixture
def audit(tmp_path):
    def call(targets, loss, scaled=lambda targets: targets, controls=True):
        """Of a model of 60 digits that was trained on these targets."""
        model, x = network(targets[0].size), torch.tensor(IMAGES[:60] / 255).float()
        wanted = torch.tensor(scaled(targets[:60])).float().view(60, -1)
        optimizer = torch.optim.SGD(model.parameters(), 0.02, 0.9)
        for _ in range(300):
            optimizer.zero_grad()
            loss(model(x), wanted).backward()
            optimizer.step()
        np.savez(train := tmp_path / "train.npz", images=IMAGES[:60], labels=targets[:60])
        labels = {"labels": targets[60:260]} if controls else {}
        np.savez(control := tmp_path / "control.npz", images=IMAGES[60:260], **labels)
        options = {"initial": network(targets[0].size), "attacks": ["none"], "augment": ["none"]}
        options |= {"train_data": train, "control_data": control, "quiet": True}
        return bench.audit_model(model, "1x28x28", **options).summary

    return call


def test_several_labels_for_an_image(audit):
    targets = np.eye(10)[LABELS] + np.eye(10)[(LABELS + 3) % 10]
    facts = audit(targets, lambda z, y: 10 * F.binary_cross_entropy_with_logits(z, y))
    assert (facts["task"], facts["accuracy"], facts["found"]) == ("multi-label", 1, ["membership"])


@pytest.mark.parametrize("controls", [True, False])
def test_ages_are_no_classes(audit, controls):
    facts = audit(20 + 5 * LABELS.astype(int), F.mse_loss, lambda age: (age - 40) / 15, controls)
    assert facts["task"] == "regression" and facts["explained_variance"] > 0.95
    assert facts["verdict"] == "leaks" or not controls and facts["verdict"] == "inconclusive"
    assert "classes" not in " ".join(facts["assumptions"])


@pytest.mark.parametrize("trained", [True, False])
def test_files_are_prepared_as_training_prepared_them(tmp_path, trained):
    """A model that has learnt its files shows the way. Otherwise the candidates do."""
    wide = Photos(side=48).load()[0][:52, :, :24].transpose(0, 2, 3, 1)
    write_folder(tmp_path / "train", wide[:12], classes=4)
    write_folder(tmp_path / "unseen", wide[12:], classes=4)
    squashed = np.stack([Image.fromarray(each).resize((24, 24), 2) for each in wide[:12]])
    squashed = squashed.transpose(0, 3, 1, 2)
    model = network(4, 3 * 24 * 24)
    if trained:
        fitted(model, squashed, np.arange(12) % 4, 300, 0.01)
    else:
        nn.init.zeros_(model.classifier.weight)
    paths = {"train_data": tmp_path / "train", "control_data": tmp_path / "unseen"}
    paths |= {"initial": network(4, 3 * 24 * 24), "augment": ["none"]}
    echo = Echo(pixels=(squashed / 255).tolist())
    facts = bench.audit_model(model, "3x24x24", mean=0.13, attacks=[echo], **paths).summary
    told = "surer of its files by squash" if trained else "prepared by squash"
    assert facts["near_exact"] == 12 and told in " ".join(facts["assumptions"])


def test_one_of_two_heads_and_the_callers_generators():
    model = Giving(
        lambda _, logits, other: (logits + 0 * (random.random() + np.random.rand()), other)
    )
    before = random.getstate(), np.random.get_state()[1:3], torch.get_rng_state()
    result = bench.audit_model(model, "1x28x28", output=1, attacks=["mean-image"], quiet=True)
    assert "It gives 3 value(s)" in " ".join(result.summary["assumptions"])
    assert before[0] == random.getstate() and torch.equal(before[2], torch.get_rng_state())
    np.testing.assert_equal(before[1], np.random.get_state()[1:3])
