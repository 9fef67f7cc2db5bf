"""What a dataset is, and how it becomes known by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict


class Dataset(BaseModel, ABC):
    """Subclass this and write `load`. Every field is an option that a grid may set.

    `negative` lists the classes of the −1 side; if it is empty, every class stands for itself.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    negative: list[int | str] = []

    @abstractmethod
    def load(self) -> tuple[Any, Any]:
        """Return arrays of images and of their labels, in any form that an `.npz` may hold."""

    def load_near(self, side: int) -> tuple[Any, Any]:
        """Load for a victim that resizes to `side`. Files may then be read at that size."""
        return self.load()

    def origin(self) -> str:
        """Say where the images come from, for the results."""
        return "plugin"


D = TypeVar("D", bound=type[Dataset])
REGISTERED: list[tuple[str, type[Dataset]]] = []


def register_dataset(name: str) -> Callable[[D], D]:
    """Class decorator: make a dataset available to grids as `name`."""

    def add(cls: D) -> D:
        if not (isinstance(cls, type) and issubclass(cls, Dataset)):
            raise TypeError(f"dataset {name!r} must be a subclass of bench.Dataset")
        REGISTERED.append((name, cls))
        return cls

    return add
