"""Putting a draw through `audit`, or through `run` with every attack."""

import traceback
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

import bench
from attacks.interface import REGISTERED
from results.experiments.sweep.draws import Draw, draw
from results.experiments.sweep.training import write_victim

FIGURES = (
    "verdict",
    "start_rewound",
    "accuracy",
    "distinct_files",
    "identified",
    "recovered",
    "decoys",
    "false_identified",
    "exposure_method",
    "exposure_files",
    "exposure_controls",
    "exposure_auc",
    "loss_auc",
)
Row = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """`folder` keeps each draw's files, so that a later sweep need not train it again."""

    folder: Path
    photographs: Sequence[Path] = ()
    device: str = "cpu"

    def _victim(self, drawn: Draw) -> tuple[Path, dict[str, Any]]:
        own = self.folder / str(drawn.seed)
        return own / "model.pt", write_victim(drawn, own, self.photographs, self.device)

    def audit(self, seed: int, **options: Any) -> list[Row]:
        """One row. `crash` is the error of the audit, or of its attack, if there was one."""
        drawn = draw(seed)
        weights, described = self._victim(drawn)
        state = torch.load(weights)
        row = {"seed": seed, **asdict(drawn.network), **asdict(drawn.data)}
        row |= asdict(drawn.training)
        row |= {"largest_layer": max(map(torch.numel, state.values())), "device": self.device}
        try:
            facts = bench.audit_model(
                weights, device=self.device, quiet=True, **described, **options
            ).summary
        except Exception:
            return [row | {"crash": traceback.format_exc()}]
        row |= {name: facts.get(name) for name in FIGURES}
        crashes = [reason for reason in facts["reasons"] if " failed: " in reason]
        for attack in facts["attacks"]:
            row |= {"route": attack["diagnostics"].get("path")}
            row |= {"status": attack["status"], "seconds": attack["seconds"]}
            if attack["status"] == "failed":
                crashes.append(attack["reason"])
        return [row | {"crash": " ".join(crashes)}]

    def run(self, seed: int, steps: int | None = None) -> list[Row]:
        """A row for each built-in attack. `steps` cuts those short that have such an option."""
        weights, described = self._victim(draw(seed))
        attacks = [
            {"name": name, "steps": steps} if steps and "steps" in attack.model_fields else name
            for name, attack in REGISTERED
        ]
        if "base" not in described:
            described["initial"] = str(weights.with_name("initial.pt"))
        grid = {"victims": [{"checkpoint": str(weights), **described}], "attacks": attacks}
        row = {"seed": seed, "device": self.device}
        try:
            results = bench.run(grid, out=weights.parent / "run", device=self.device, quiet=True)
        except bench.InputError as refusal:
            return [row | {"status": "refused", "reason": str(refusal)}]
        cells = results.leaderboard[["attack", "status", "reason", "n", "identified", "recovered"]]
        return [row | cell for cell in cells.to_dict("records")]
