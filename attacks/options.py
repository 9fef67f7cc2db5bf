"""The options that the built-in attacks share, and that their solvers read."""

from typing import ClassVar, Literal

from pydantic import BaseModel, Field

EFFORT_FACTORS = {"quick": 0.4, "normal": 1.0, "thorough": 3.0}
USUAL_STEPS = 300  # of a main stage, for estimates of time
REWINDING_SECONDS = 10.0


class Effort(BaseModel):
    """The options that set how long an attack works.

    `effort` scales the steps of every stage. `steps` fixes those of the main stage instead.
    """

    seconds_per_load: ClassVar[float] = 0.06
    effort: Literal["quick", "normal", "thorough"] = "normal"
    steps: int | None = Field(default=None, ge=1)

    def estimate_seconds(self, load: float) -> float | None:
        work = self.steps / USUAL_STEPS if self.steps else EFFORT_FACTORS[self.effort]
        return self.seconds_per_load * load * work

    def scaled(self, usual: int) -> int:
        """The steps of a stage that takes `usual` steps at normal effort."""
        return round(usual * EFFORT_FACTORS[self.effort])

    def main_steps(self, usual: int) -> int:
        """The same for the main stage, unless `steps` fixes them."""
        return self.steps or self.scaled(usual)


class SearchOptions(Effort):
    """The options of a search for images in a row space.

    `unmix` starts it from the unmixed row space, and not from noise. `prior` and `repulsion` scale
    the image prior, and the term that keeps candidates apart.
    """

    unmix: bool = True
    prior: float = Field(default=1.0, ge=0)
    repulsion: float = Field(default=1.0, ge=0)


class KktOptions(SearchOptions):
    """The options of a search that also fits a dense layer's equation.

    `whitening` says how far the row space's weak directions are raised to equal the strong ones.
    `blacken` cleans a dark background, if the candidates share one.
    """

    whitening: float = Field(default=0.85, ge=0, le=1)
    blacken: bool = True
