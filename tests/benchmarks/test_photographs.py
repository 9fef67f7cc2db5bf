"""An audit of 16 photographs at 224 pixels, from the command line, on all cores.

TRAINRECON_PHOTOS names a folder of photographs by class; without it the data is `photographs`.
"""

import json
import os
import resource

import numpy as np
import torch

import bench
from tests.conftest import run_command

PHOTOS = os.environ.get("TRAINRECON_PHOTOS")
BASE = "resnet18.tv_in1k"


def test_an_audit_at_224_pixels(once, figures, tmp_path):
    torch.set_num_threads(os.cpu_count())
    victim = {"name": "finetune", "architecture": BASE, "size": 224, "epochs": 15, "batch_size": 8}
    trial = bench.train({"path": PHOTOS, "size": 224} if PHOTOS else "photographs", victim, 16)
    torch.save(trial.victim.model[1].network.state_dict(), tmp_path / "weights.pt")
    for name, part in {"train": trial._split.members(), "unseen": trial._split.controls()}.items():
        np.savez(tmp_path / f"{name}.npz", images=part.stored, labels=part.labels)
    flags = f"weights.pt --base timm:{BASE} --mean 0.45 --std 0.225 --out out"
    data = "--train-data train.npz --control-data unseen.npz"
    figures["seconds"], _ = once(
        lambda: run_command("audit", *flags.split(), *data.split(), cwd=tmp_path, check=True)
    )
    figures["GB"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    facts = json.loads((tmp_path / "out/audit.json").read_text())
    figures.update({key: facts[key] for key in ("identified", "recovered", "false_identified")})
    assert facts["verdict"] == "leaks" and "pictures" in facts["found"]
