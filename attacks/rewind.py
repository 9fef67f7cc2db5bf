"""The attack that needs only the trained weights, and works as if it knew the initial ones."""

from dataclasses import replace

from attacks.interface import Attack, NotApplicable, Reconstruction, Target, register
from attacks.options import REWINDING_SECONDS, KktOptions


@register("rewind")
class Rewind(KktOptions, Attack):
    """Computes the initial weights from the trained ones, then reads the change as `ntk` does."""

    def estimate_seconds(self, load: float) -> float | None:
        return REWINDING_SECONDS + (super().estimate_seconds(load) or 0)

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.routes import solve
        from attacks.start.rewinding import rewind

        if target.base_model is not None:
            raise NotApplicable("the model was fine-tuned, so its start is its public base")
        start = rewind(target.model)
        result = solve(self, replace(target, initial_model=start.model))
        facts = {**result.diagnostics, "start": start.summary}
        return replace(result, diagnostics=facts, initial_model=start.model)
