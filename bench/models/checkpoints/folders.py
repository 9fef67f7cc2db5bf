"""Finding the model in a folder that a trainer wrote."""

from pathlib import Path

from bench.datasets.numbering import natural_key
from bench.errors import InputError
from bench.models.checkpoints.reading import USUAL_FILES

SUFFIXES = (".safetensors", ".ckpt", ".pt", ".pth", ".tar", ".onnx")
NO_MODELS = ("optimizer", "scheduler", "rng_state", "scaler")  # what Trainer keeps beside one
DEEPEST = 3  # as in lightning_logs/version_0/checkpoints/last.ckpt
MOST_NAMED = 6


def _holds_a_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in USUAL_FILES) or any(folder.glob("*.index.json"))


def _models_in(folder: Path, depth: int = 0) -> list[Path]:
    found: list[Path] = []
    for entry in sorted(folder.iterdir(), key=lambda entry: natural_key(entry.name)):
        if entry.name.startswith((".", *NO_MODELS)):
            continue
        if entry.is_dir() and _holds_a_model(entry):
            found.append(entry)
        elif entry.is_dir() and depth < DEEPEST:
            found += _models_in(entry, depth + 1)
        elif entry.suffix.lower() in SUFFIXES:
            found.append(entry)
    return found


def _listed(paths: list[Path], folder: Path) -> str:
    names = [path.relative_to(folder).as_posix() for path in paths]
    last = ", ".join(names[-MOST_NAMED:])
    return f"..., {last}" if len(names) > MOST_NAMED else last


def find_model(path: Path) -> tuple[Path, list[str]]:
    """Return the one model that a path can mean, and notes. Each checkpoint leaks differently."""
    if not path.is_dir():
        return path, []
    try:
        found = _models_in(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror})") from None
    if _holds_a_model(path):
        others = [each for each in found if each.is_dir()]
        note = f"The folder also holds checkpoints, not audited here: {_listed(others, path)}."
        return path, [note] if others else []
    if found[1:]:
        raise InputError(
            f"{path} holds {len(found)} checkpoints ({_listed(found, path)}); "
            "give the one that you will release"
        )
    return (found[0], [f"The weights are {_listed(found, path)}."]) if found else (path, [])


def describing_folder(path: Path) -> Path:
    """Return the file's folder if that has its configuration, and otherwise the path itself."""
    configs = [path.with_name(name) for name in ("config.json", "adapter_config.json") if path.name]
    return path.parent if path.name in USUAL_FILES and any(map(Path.exists, configs)) else path
