"""The base of the victims that take images, and no other input."""

from victims.interface import Cost, Victim


class ImageVictim(Victim):
    """A victim that needs C×H×W inputs."""

    def unsuited(self, input_shape: tuple[int, ...]) -> str | None:
        return None if len(input_shape) == 3 else "this victim takes images, not points"

    def estimate_cost(self, input_shape: tuple[int, ...]) -> Cost:
        """Estimate a small convolutional network's work, even if the MLP is another base."""
        return Victim.estimate_cost(self, input_shape)
