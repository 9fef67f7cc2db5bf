import pickle
import struct
import urllib.error

import numpy as np
import pytest
import torchvision

from bench import InputError
from bench.datasets.arrays import as_pixels, tidy_images
from bench.datasets.builtin import Cifar10, Circle, FashionMnist, LfwFaces, Mnist, Mnist5k, Npz
from bench.datasets.labels import tidy_labels
from bench.datasets.split import load_pool

RGB = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
LABELS = np.arange(20) % 10


def test_split_is_balanced_disjoint_and_seeded():
    pool = load_pool(Mnist5k())
    first, other = pool.split(21, 0), pool.split(21, 1)
    assert sorted(first.member_indices) == list(range(21))
    assert np.bincount(first.members().labels).tolist() == [11, 10]
    assert np.bincount(other.controls().labels).tolist() == [1000, 1000]
    assert not set(other.member_indices) & set(other.control_indices)
    assert first.digest != other.digest == pool.split(21, 1).digest


def test_a_copy_of_a_training_image_is_no_control(tmp_path):
    np.savez(tmp_path / "d.npz", images=np.r_[RGB, RGB], labels=np.arange(40) % 2)
    split = load_pool(Npz(path=str(tmp_path / "d.npz"))).split(4, 0)
    assert sorted(split.control_indices) == [*range(4, 20), *range(24, 40)]


def test_faces_and_circle():
    faces = load_pool(LfwFaces())
    assert faces.labels.sum() == 100 and 50 < (faces.labels == 0).sum() < 100
    points = load_pool(Circle()).split(4, 0).members()
    np.testing.assert_allclose(points.inputs, [[1, 0], [0, 1], [-1, 0], [0, -1]], atol=1e-6)
    assert points.labels.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("kind", [Mnist, FashionMnist])
def test_official_idx_files(kind, tmp_path):
    raw, images = tmp_path / kind.loader / "raw", RGB[:, :28, :28, 0]
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 20, 28, 28) + images.tobytes()
        )
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 20) + bytes(LABELS.tolist())
        )
    pool = load_pool(kind(root=str(tmp_path)))
    assert (pool.inputs[:, 0] == images).all()
    assert (pool.labels == ~np.isin(LABELS, kind().negative)).all()


def test_official_cifar_files(tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    for index, rows in enumerate(np.split(np.arange(20), 5), 1):
        batch = {
            "data": RGB[rows].transpose(0, 3, 1, 2).reshape(4, -1),
            "labels": LABELS[rows].tolist(),
        }
        (folder / f"data_batch_{index}").write_bytes(pickle.dumps(batch))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    pool = load_pool(Cifar10(root=str(tmp_path)))
    assert (pool.inputs == RGB.transpose(0, 3, 1, 2)).all()
    assert pool.labels[:10].tolist() == [0, 0, 1, 1, 1, 1, 1, 1, 0, 0]


def test_a_failed_download_says_where_to_put_the_files(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torchvision.datasets.cifar, "download_and_extract_archive", refuse)
    with pytest.raises(InputError, match=f"no route.*cifar-10-python.tar.gz into {tmp_path}"):
        load_pool(Cifar10(root=str(tmp_path)))


@pytest.mark.parametrize(
    "stored",
    [
        RGB / 255,
        RGB.astype(np.float32),
        RGB.astype(np.int64),
        RGB.astype(np.uint16) * 257,
        RGB.transpose(0, 3, 1, 2),
        np.asfortranarray(RGB),
        np.concatenate([RGB, np.full((20, 32, 32, 1), 255, np.uint8)], 3),
    ],
)
def test_the_same_images_however_stored(stored):
    assert (as_pixels(tidy_images(stored)) == as_pixels(RGB.transpose(0, 3, 1, 2))).all()


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (RGB.reshape(20, -1), "no clear layout"),
        (np.zeros((2, 3, 20, 3)), "ambiguous"),
        (RGB[0], "ambiguous"),
        (RGB / 128 - 1, "scale is ambiguous"),
        (RGB[:, :8, :8], "too small for SSIM"),
        (np.full((2, 12, 12), np.nan), "NaN"),
        (np.zeros((1, 500, 500), np.uint8), "past the limit"),
    ],
)
def test_unclear_images_are_refused(stored, cause):
    with pytest.raises(InputError, match=cause):
        tidy_images(stored)


@pytest.mark.parametrize("stored", [LABELS[:, None], LABELS * 1.0, np.eye(10)[LABELS]])
def test_the_same_labels_however_stored(stored):
    assert (tidy_labels(stored, 20) == LABELS).all()
