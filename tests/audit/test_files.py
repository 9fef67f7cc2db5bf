"""The owner's images give the same pixels however they are stored, and none is passed over."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import bench
from bench.datasets.arrays import as_pixels
from bench.datasets.spec import DataSpec
from bench.models.data.owner_data import read_owner_data
from tests.audit.conftest import loaded, write_folder
from tests.conftest import TINY, digits

TRAIN = digits()[0][:8]


@pytest.fixture
def read(tmp_path, files, leaky):
    def call(name, shape="1x28x28", **options):
        paths = {"train_data": tmp_path / name, "control_data": tmp_path / "control.npz"}
        spec = DataSpec(**paths, **options)
        return read_owner_data(spec, loaded(leaky, shape, mean=0.13))

    return call


def distance(data, images=TRAIN):
    """The largest difference of a pixel, after each image is paired with its nearest."""
    pixels = as_pixels(data.members.pixels)
    assert len(pixels) == len(images)
    return np.abs(pixels - images / 255).max((2, 3)).min(0).max()


def exif_turned(folder):
    exif = Image.Exif()
    exif[274] = 6
    write_folder(folder, np.rot90(TRAIN, axes=(1, 2)), exif=exif)


def exif_that_training_ignored(folder):
    exif = Image.Exif()
    exif[274] = 6
    write_folder(folder, TRAIN, exif=exif)


def linked(folder):
    write_folder(folder, TRAIN)
    (folder / "class1").rename(folder.with_name("elsewhere"))
    (folder / "class1").symlink_to("../elsewhere")
    (folder / "class0/up").symlink_to("..")


def big_endian(folder):
    folder.mkdir()
    for index, image in enumerate((TRAIN.astype(np.uint16) * 257).astype(">u2")):
        Image.frombytes("I;16B", (28, 28), image.tobytes()).save(folder / f"{index}.tif")


@pytest.mark.parametrize(
    "write",
    [
        exif_turned,
        exif_that_training_ignored,
        linked,
        big_endian,
        lambda folder: write_folder(folder, TRAIN.astype(np.uint16) * 16),
        lambda folder: write_folder(folder, TRAIN, suffix=".jfif", quality=100),
        *(
            lambda folder, form=form: write_folder(folder, TRAIN, *form)
            for form in (("L", ".BMP"), ("LA", ".png"), ("RGBA", ".PNG"), ("P", ".gif"))
        ),
    ],
)
def test_folders(tmp_path, read, write):
    write(tmp_path / "folder")
    assert distance(read("folder")) < 0.02


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": TRAIN[::-1, None] / 255},
        {"images": TRAIN[..., None].repeat(3, 3)},
        {"images": TRAIN.astype(np.uint16) * 16},
        {"images": TRAIN.reshape(8, -1)},
        {"x_train": TRAIN, "y_train": np.arange(8), "x_test": TRAIN[:2], "y_test": np.arange(2)},
        {"images": TRAIN, "labels": np.array(["a", "b"] * 4, object)},
    ],
)
def test_archives(tmp_path, read, arrays):
    np.savez(tmp_path / "other.npz", **arrays)
    assert distance(read("other.npz")) < 0.01


def test_masks_of_0_and_1_are_not_black(tmp_path, read):
    masks = (TRAIN > 128).astype(np.uint8)
    write_folder(tmp_path / "masks", masks)
    assert distance(read("masks"), 255 * masks) == 0


def test_deep_files_share_one_scale(tmp_path, read):
    write_folder(
        tmp_path / "deep", [(TRAIN[0] > 0).astype(np.uint16) * peak for peak in (200, 300)]
    )
    first, second = sorted(as_pixels(read("deep").members.pixels).max((1, 2, 3)))
    assert second / first == pytest.approx(1.5)


def test_every_file_that_is_not_read_is_counted(tmp_path, read):
    write_folder(tmp_path / "train", TRAIN)
    (tmp_path / "train/notes.txt").write_text("not an image")
    cut = tmp_path / "train/class0/0.png"
    cut.write_bytes(cut.read_bytes()[:80])
    data = read("train")
    assert len(data.members) == 7 and len(data.reader.unread) == 2
    assert "2 file(s) were not read" in " ".join(data.notes)


@pytest.mark.parametrize("name", ["crop", "squash", "own"])
def test_photographs_of_any_size_get_torchvisions_pixels(tmp_path, read, name):
    large = [np.asarray(Image.fromarray(each).resize((90, 61))) for each in TRAIN]
    write_folder(tmp_path / "large", large)
    steps = [v2.Resize(28), v2.CenterCrop(28)] if name == "crop" else [v2.Resize((28, 28))]
    expected = np.stack([v2.Compose(steps)(Image.fromarray(each)) for each in large])
    tensor = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.13], [1])]
    transform = v2.Compose(steps + tensor) if name == "own" else name
    assert distance(read("large", transform=transform), expected) < 1e-5


def test_near_copies_among_the_controls_are_set_aside(tmp_path, read):
    burst = (0.9 * TRAIN + 5).astype(np.uint8)
    np.savez(tmp_path / "control.npz", images=np.r_[burst, TRAIN[:2], digits()[0][100:300]])
    data = read("train.npz")
    assert (data.near_copies, len(data.controls)) == (10, 200)


def test_a_folder_is_a_dataset(tmp_path):
    write_folder(tmp_path / "pets", digits()[0][:30], classes=3)
    whole, small = (
        bench.train(entry, TINY, 6).victim
        for entry in (str(tmp_path / "pets"), {"path": str(tmp_path / "pets"), "size": 14})
    )
    assert (whole.input_shape, whole.num_classes) == ((1, 28, 28), 3)
    assert small.input_shape == (1, 14, 14)
