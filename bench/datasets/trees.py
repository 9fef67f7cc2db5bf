"""Finding the folder that holds the classes, in a tree that also holds other splits."""

import re
from pathlib import Path

from bench.errors import InputError

TRAIN = re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])", re.IGNORECASE)
HELD_OUT = re.compile(
    r"(?<![a-z])(test(ing)?|val(id|idation)?|eval|dev|hold_?out|unseen)(set|data)?(?![a-z])", re.I
)


def subfolders(folder: Path) -> list[Path]:
    """List the folders inside that are not hidden."""
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        return []  # reading it says why
    return [e for e in entries if e.is_dir() and not e.name.startswith((".", "__MACOSX"))]


def _splits(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the training and the held-out splits. A lone "train" may be a class of vehicles."""
    inside = subfolders(folder)
    train = [each for each in inside if TRAIN.search(each.name)]
    held = [each for each in inside if HELD_OUT.search(each.name) and each not in train]
    others = len(inside) - len(train) - len(held)
    return (train, held) if train and held and others <= len(train + held) else ([], [])


def _names(folders: list[Path]) -> str:
    return ", ".join(f"{each.name}/" for each in folders)


def split_in(folder: Path, part: str) -> tuple[Path, list[str]]:
    """Return the folder to read for the part "train" or "control", and notes."""
    given, left = folder, []
    for _ in range(8):  # a link may lead in a circle
        inside, (train, held) = subfolders(folder), _splits(folder)
        if train:
            if part == "train" and train[1:]:
                raise InputError(
                    f"{folder} holds several splits ({_names(train + held)}); give one"
                )
            chosen = (train if part == "train" else held)[0]
            folder, left = chosen, [each for each in inside if each != chosen]
        elif len(inside) == 1 and subfolders(inside[0])[1:] and not _has_files(folder):
            folder = inside[0]
        else:
            break
    for each in subfolders(folder):
        if (splits := _splits(each))[0]:
            raise InputError(
                f"{each} holds splits ({_names([*splits[0], *splits[1]])}), which would be read as "
                "one set; give a folder that holds one split, with its classes inside"
            )
    if folder == given:
        return folder, []
    note = f"only {folder.relative_to(given).as_posix()}/ was read"
    return folder, [f"{note}, and not {_names(left)}" if left else note]


def _has_files(folder: Path) -> bool:
    return any(each.is_file() and not each.name.startswith(".") for each in folder.iterdir())
