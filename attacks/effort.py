"""Named amounts of work, for the built-in attacks that iterate."""

from typing import Literal

from pydantic import Field

from attacks.interface import Attack

SHARES = {"quick": 0.4, "normal": 1.0, "thorough": 3.0}


class IterativeAttack(Attack):
    """`effort` scales every stage; `steps` fixes the length of the main one."""

    effort: Literal["quick", "normal", "thorough"] = "normal"
    steps: int | None = Field(default=None, ge=1)

    def scaled(self, usual: int) -> int:
        return round(usual * SHARES[self.effort])

    def main_steps(self, usual: int) -> int:
        return self.steps or self.scaled(usual)
