"""Makes sizes.csv: the memory and time of an audit of many photographs at 224 pixels.

    python -m results.experiments.audit_sizes sizes.csv photos

The files are random crops of the photographs in that folder. The network is small, so that the
figures are those of the audit's own work. A plugin returns 20 of the files, to be matched.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from torchvision.transforms import v2

from bench.datasets.files import read_files

RUNS = [(2000, None), (20_000, None), (20_000, 25)]  # files, and the time limit
PLUGIN = '''
import torch
from torch import nn
from attacks import Attack, Reconstruction, register

def network():
    layers = nn.Conv2d(3, 16, 16, 16), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))

@register("echo")
class Echo(Attack):
    """Some of the files."""

    def reconstruct(self, target):
        return Reconstruction(torch.load("echo.pt"))
'''


def prepare(photos, folder):
    """A tenth as many controls as training files. The smaller sets are links into the larger."""
    torch.manual_seed(0)
    sources = [Image.open(file).convert("RGB") for file in sorted(photos.rglob("*.jpg"))]
    crop = v2.Compose([v2.RandomResizedCrop(224, (0.05, 0.5)), v2.RandomHorizontalFlip()])
    sizes = sorted({files for files, _ in RUNS}, reverse=True)
    for part, share in (("train", 1), ("unseen", 10)):
        for index in range(sizes[0] // share):
            paths = [
                folder / f"{part}{size}/{index}.jpg" for size in sizes if index < size // share
            ]
            for path in paths:
                path.parent.mkdir(exist_ok=True)
            crop(sources[torch.randint(len(sources), ())]).save(paths[0])
            for path in paths[1:]:
                os.link(paths[0], path)
    some = read_files(
        folder / f"train{sizes[0]}", (3, 224, 224), only=map("{}.jpg".format, range(20))
    )
    torch.save(torch.tensor(some.raw[:]) / 255, folder / "echo.pt")
    (folder / "mine.py").write_text(PLUGIN)
    exec(PLUGIN.partition("@register")[0], names := {})
    state = names["network"]().state_dict()
    torch.save(state, folder / "start.pt")
    torch.save({k: v + 1e-3 * torch.randn_like(v) for k, v in state.items()}, folder / "model.pt")


def measure(files, limit, folder):
    flags = (
        "audit model.pt --model mine.py:network --input-shape 3x224x224 --initial start.pt "
        f"--train-data train{files} --control-data unseen{files} --augment none --out out "
        "--plugin mine.py --attack echo"
    )
    if limit:
        flags += f" --time-limit {limit}"
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "bench", *flags.split()], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    facts = json.loads((folder / "out/audit.json").read_text())
    return {
        "files": files,
        "time_limit": limit,
        "seconds": time.perf_counter() - began,
        "core_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / 1e6,
        "read": facts.get("files"),
        "scored": facts.get("exposure_files"),
        "recovered": facts.get("recovered"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("photos", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prepare(args.photos, Path(folder))
        rows = [measure(*run, Path(folder)) for run in RUNS]
    pd.DataFrame(rows).round(2).to_csv(args.table, index=False)


if __name__ == "__main__":
    main()
