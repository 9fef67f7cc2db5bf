"""The same images and labels come out of every folder, archive and table that can hold them."""

import io
import json
import shutil
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import bench
from bench import InputError
from bench.datasets.builtin import Folder
from bench.datasets.files import read_files
from bench.datasets.listing.finding import list_files
from tests.conftest import TINY

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 12, 12), np.uint8)
CLASSES = ["cat", "dog", "None"] * 4
ROWS = list(enumerate(CLASSES))


def png(index):
    Image.fromarray(IMAGES[index]).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tree(root, pattern="{name}/{index}.png"):
    for index, name in ROWS:
        put(root / pattern.format(index=index, name=name, other=index % 2), png(index))
    return root


def table(path, header, row, rows=ROWS):
    lines = (row.format(index=index, name=name, root=path.parent) for index, name in rows)
    return put(path, header + "".join(lines))


def flat(root, name, header, row, pattern="{index}.png"):
    table(tree(root, pattern) / name, header, row)
    return root


def listed(root, header, row, pattern="images/{index}.png", name="list.csv"):
    return flat(root, name, header, row, pattern) / name


def packed(root, form):
    tree(root / "in/pets/train")
    put(root / "in/pets/val/cat/0.png", png(1))
    put(root / "in/__MACOSX/pets/._train", b"\0\5")
    return shutil.make_archive(root / "pets", form, root / "in")


def shard(rows):
    return pa.Table.from_pylist(
        [{"image": {"bytes": png(i), "path": None}, "label": name} for i, name in rows]
    )


def hub_repository(root):
    put(root / "README.md", "# Pets")
    (root / "data").mkdir()
    for name, rows in {"train-0": ROWS[:5], "train-1": ROWS[5:], "test-0": ROWS[:2]}.items():
        pq.write_table(shard(rows), root / f"data/{name}.parquet")
    return root


def saved_to_disk(root):
    put(root / "state.json", "{}")
    for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
        with pa.ipc.new_stream(root / name, shard(ROWS).schema) as writer:
            writer.write_table(shard(ROWS))
    return root


def web_dataset(root):
    for index, name in ROWS:
        put(root / f"in{index // 6}/{index}.png", png(index))
        put(root / f"in{index // 6}/{index}.cls", f"{name}\n")
    for number in "01":
        shutil.make_archive(root / f"out/shard{number}", "tar", root / f"in{number}")
    return root / "out"


def parquet_of_paths(root):
    rows = [{"image_id": f"{index}.png", "label": name} for index, name in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), tree(root, "{index}.png") / "labels.parquet")
    return root


def kaggle(root):
    put(root / "test/0.png", png(5))
    put(root / "sample_submission.csv", "id,label\n0,cat\n")
    return flat(root, "train.csv", "id,label\n", "{index},{name}\n", "train/{index}.png")


def with_a_split_column(root):
    path = listed(
        root, "path,label,split\nimages/x.png,cat,val\n", "images/{index}.png,{name},train\n"
    )
    put(root / "images/x.png", png(0))
    return path


JSON_ROW = '{{"file_name": "{index}.png", "label": "{name}", "text": "no. {index}"}}\n'
FORMS = {
    "subjects": lambda r: tree(r, "patient_{other}/{name}/{index}.png"),
    "classes of subjects": lambda r: tree(r, "{name}/s{other}/{index}.png"),
    "metadata.csv": lambda r: flat(r, "metadata.csv", "file_name,label\n", "{index}.png,{name}\n"),
    "metadata.jsonl": lambda r: flat(r, "metadata.jsonl", "", JSON_ROW),
    "labels.csv": lambda r: flat(r, "labels.csv", "id;breed\r\n", "{index};{name}\r\n"),
    "absolute metadata": lambda r: flat(r, "metadata.csv", "", "{root}/{index}.png,{name}\n"),
    "labels.parquet": parquet_of_paths,
    "kaggle": kaggle,
    "paths": lambda r: listed(r, "\ufeff,label,path\n", "{index},{name},images\\{index}.png\n"),
    "absolute": lambda r: listed(r, "Pets\n\nfile,y\n", "{root}/images/{index}.png,{name}\n"),
    "moved": lambda r: listed(r, "", "/content/data/images/{index}.png\t{name}\n"),
    "only paths": lambda r: listed(r, "", "a/{name}/{index}.png\n", "a/{name}/{index}.png"),
    "units and total": lambda r: listed(
        r, "path,label\n,(kind)\nTotal,12\n", "images/{index}.png,{name}\n"
    ),
    "accents": lambda r: listed(r, "", "e\u0301/{index}.png,{name}\n", "\xe9/{index}.png"),
    "split column": with_a_split_column,
    "zip": lambda r: packed(r, "zip"),
    "tar.gz": lambda r: packed(r, "gztar"),
    "hub": hub_repository,
    "arrow": saved_to_disk,
    "webdataset": web_dataset,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_dataset(tmp_path, form):
    images, labels = Folder(path=str(FORMS[form](tmp_path))).load()
    order = np.argsort(images[:, 0].sum((1, 2)))
    wanted = np.argsort(IMAGES.sum((1, 2)))
    assert (images[order, 0] == IMAGES[wanted]).all()
    assert labels[order].tolist() == np.array(CLASSES)[wanted].tolist()


@pytest.mark.slow
def test_a_run_takes_a_file_by_its_path(tmp_path):
    victim = bench.train(packed(tmp_path, "zip"), TINY, 3).victim
    assert (victim.input_shape, victim.num_classes) == ((1, 12, 12), 3)


def test_each_part_gets_its_split(tmp_path):
    assert list(list_files(hub_repository(tmp_path / "a"), "control").files) == [
        "data/test-0.parquet[0]",
        "data/test-0.parquet[1]",
    ]
    assert list(list_files(with_a_split_column(tmp_path / "b"), "control").files) == [
        "images/x.png"
    ]
    for folder in ("train/cat", "train/dog", "Val_2017/cat", "notes"):
        put(tmp_path / "c/set" / folder / "1.png", png(0))
    assert list_files(tmp_path / "c").notes == [
        "only set/train/ was read, and not Val_2017/, notes/"
    ]
    assert list(list_files(tmp_path / "c", "control").files) == ["cat/1.png"]
    for folder in ("bus", "train"):
        put(tmp_path / "vehicles" / folder / "1.png", png(0))
    assert len(list_files(tmp_path / "vehicles").files) == 2
    for folder in ("cat/train", "cat/test", "dog/train", "dog/test"):
        put(tmp_path / "d" / folder / "1.png", png(0))
    with pytest.raises(InputError, match="holds splits .train/, test/"):
        list_files(tmp_path / "d")


def test_a_run_asks_which_labels_are_meant(tmp_path):
    path = str(tree(tmp_path, "{other}/{name}/{index}.png"))
    with pytest.raises(InputError, match="'outer folder', 'inner folder'; choose"):
        Folder(path=path).load()
    assert set(Folder(path=path, classes="inner folder").load()[1]) == set(CLASSES)


def causes(path):
    files = read_files(path, (1, 12, 12))
    return files, {each.name: each.cause for each in files.unread if each.holds != "none"}


def test_a_stray_picture_costs_no_labels(tmp_path):
    put(tree(tmp_path) / "cover.png", png(0))
    files, missed = causes(tmp_path)
    assert sorted(files.classes) == sorted(CLASSES)
    assert missed == {"cover.png": "without a label, unlike the others"}


def test_one_subfolder_among_flat_files_is_no_class(tmp_path):
    put(tree(tmp_path, "more/{index}.png") / "first.png", png(0))
    files, missed = causes(tmp_path)
    assert (len(files.names), files.classes, missed) == (13, None, {})


def test_what_lies_beside_shards_and_missing_ids_are_counted(tmp_path):
    put(saved_to_disk(tmp_path / "a") / "cover.png", png(0))
    assert causes(tmp_path / "a")[1].keys() == {"cover.png"}
    (kaggle(tmp_path / "b") / "train/7.png").unlink()
    assert causes(tmp_path / "b")[1].keys() == {"../7"}


def test_rows_and_files_that_do_not_match_are_counted(tmp_path):
    flat(
        tmp_path,
        "metadata.csv",
        "file_name,label\ngone.png,cat\nbare.png,\n",
        "{index}.png,{name}\n",
    )
    for name in ("extra.png", "bare.png", "more.zip"):
        put(tmp_path / name, png(0))
    files, missed = causes(tmp_path)
    assert len(files.classes) == 12 and len(missed) == 4
    assert "not found" in missed["gone.png"] and "not listed" in missed["extra.png"]


@pytest.mark.parametrize(
    ("header", "row", "wanted"),
    [
        ("path,a,b\n", "images/{index}.png,1,1\n", [True, True]),
        ("path,a,b\n", "images/{index}.png,0,1\n", 1),
        ("path;age\n", "images/{index}.png;2,5\n", [2.5]),
        ("path,label\n", "images/{index}.png,3.0\n", 3),
        ("path,labels\n", 'images/{index}.png,"[0, 2]"\n', [True, False, True]),
        ("", "images/{index}.png 7\n", 7),
    ],
)
def test_labels_of_every_task(tmp_path, header, row, wanted):
    listing = list_files(listed(tmp_path, header, row)).labelled()
    assert listing.labellings[0].targets(list(listing.files), 3)[0].tolist() == wanted


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("path,label\nimages/0.png,dog\n", "line 3 gives its file another label"),
        ("path,label\nimages/x.png,Cat\n", "line 3 has an earlier line's label in other capitals"),
        ("path,label\nimages/0.png,cat, wild\n", "line 2 has more cells"),
        ('path,label\n"images/0.png,cat\n', "not valid CSV"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, header, cause):
    with pytest.raises(InputError, match=cause):
        list_files(listed(tmp_path, header, "images/{index}.png,{name}\n"))


def test_a_word_among_measurements_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 2 is no plain number"):
        list_files(
            listed(tmp_path, 'path,age\nx.png,"1,200.5"\n', "images/{index}.png,{index}.5\n")
        )


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    put(tmp_path / "masks/3.png", png(0))
    with pytest.raises(InputError, match="line 5 may mean 2 files"):
        list_files(listed(tmp_path, "id,label\n", "{index},{name}\n"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("pets.7z", b"7z\xbc\xaf\x27\x1c", "7-Zip archive, which is not read; use 7z x"),
        ("pets.h5", b"\x89HDF\r\n", "HDF5, which is not read; use h5py"),
        ("train.parquet", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("pixels.csv", b"label,pixel0\n1,0\n", "no column holds images.*numpy.savez"),
        ("pets.jsonl", json.dumps({"a": 1}).encode() + b"\n{", "line 2 is not valid JSON"),
    ],
)
def test_other_formats_are_refused_with_a_way_out(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        list_files(put(tmp_path / name, content))


def test_nothing_outside_an_archive_is_read_or_written(tmp_path):
    outside = put(tmp_path / "outside.png", png(0))
    rows = f"file_name,label\n0.png,a\n1.png,a\nsame.png,a\nlink.png,a\n{outside},a\n"
    members = {"0.png": png(0), "1.png": png(1), "../up.png": png(2), "metadata.csv": rows.encode()}
    with tarfile.open(path := put(tmp_path / "in/pets.tar", ""), "w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in {"link.png": str(outside), "same.png": "0.png"}.items():
            (link := tarfile.TarInfo(name)).type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    files, missed = causes(path)
    assert files.names == ["0.png", "1.png", "same.png"]
    assert missed.keys() == {"up.png", "link.png", str(outside)}
    assert {each.name for each in tmp_path.rglob("*")} == {"outside.png", "in", "pets.tar"}


@pytest.mark.parametrize("length", [1024, 1100, 1600])
def test_a_tar_that_is_cut_short_is_refused(tmp_path, length):
    with tarfile.open(path := tmp_path / "pets.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for index in range(3):
            archive.add(put(tmp_path / f"{index}.png", png(index)), f"{index}.png")
    with pytest.raises(InputError, match="cut short"):
        list_files(put(path, path.read_bytes()[:length]))


def test_archives_past_the_limits(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("0.png", png(0))
        archive.writestr("1.png", bytes(5000))
    monkeypatch.setattr("bench.datasets.listing.stores.MAX_FILE_BYTES", 4000)
    assert "past the limit" in causes(path)[1]["1.png"]
    monkeypatch.setattr("bench.datasets.listing.stores.MAX_STREAMED_BYTES", 4000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        list_files(path)
