"""The model's outputs for the owner's files, beside their labels."""

from dataclasses import dataclass, field

import numpy as np

from bench.models.network import Task

NEAR_CHANCE = 0.25  # of the way from chance to every label right
CAUSES = (
    "Likely causes: a wrong --mean, --std, --resize or --transform; another activation or order of "
    "layers (give --model); classes numbered in another order; or files of another model."
)
UNUSUAL_ORDER = "The classes are in no usual order. The model's answers give"
OWN_LABELS = "Exposure uses the labels that the model predicts."


@dataclass(frozen=True)
class Labelled:
    """`logits` and `labels` are the training files', then the controls'.

    `accuracy` is None if the fit was not checked; for regression it is the variance explained.
    `names` says what the files call each of the `classes`. `strata` stands in for a single class.
    """

    logits: np.ndarray
    labels: np.ndarray
    accuracy: float | None
    misfit: str | None
    notes: list[str]
    names: dict[int, str] = field(default_factory=dict)
    control_accuracy: float | None = None
    task: Task = "classification"
    strata: np.ndarray | None = None

    @property
    def naming_classes(self) -> list[str]:
        """The notes that end in names of classes."""
        return [note for note in self.notes if note.startswith(UNUSUAL_ORDER)]

    @property
    def classes(self) -> np.ndarray:
        """A number for each file. Files are compared only with those of the same."""
        return self.labels if self.strata is None else self.strata
