"""The options that the built-in attacks share, and that their solvers read."""

from typing import ClassVar, Literal

from pydantic import BaseModel, Field

SHARES = {"quick": 0.4, "normal": 1.0, "thorough": 3.0}
USUAL_STEPS = 300
REWINDING_SECONDS = 10.0


class Effort(BaseModel):
    """`effort` scales every stage; `steps` fixes the length of the main one."""

    seconds_per_load: ClassVar[float] = 0.06
    effort: Literal["quick", "normal", "thorough"] = "normal"
    steps: int | None = Field(default=None, ge=1)

    def estimate_seconds(self, load: float) -> float | None:
        work = self.steps / USUAL_STEPS if self.steps else SHARES[self.effort]
        return self.seconds_per_load * load * work

    def scaled(self, usual: int) -> int:
        return round(usual * SHARES[self.effort])

    def main_steps(self, usual: int) -> int:
        return self.steps or self.scaled(usual)


class SearchOptions(Effort):
    unmix: bool = True
    prior: float = Field(default=1.0, ge=0)
    repulsion: float = Field(default=1.0, ge=0)


class KktOptions(SearchOptions):
    whitening: float = Field(default=0.85, ge=0, le=1)
    blacken: bool = True
