"""Taking a search that diverges back to the best point that it had reached."""

import torch
from torch import Tensor

BLOWN_UP = 1e3  # a loss that is so many times the first one will not come back


class BestSoFar:
    """Remembers the variables at their lowest loss. Only `rescue` waits for the device."""

    def __init__(self, *variables: Tensor) -> None:
        self._variables = variables
        self._copies = [variable.detach().clone() for variable in variables]
        self._lowest = variables[0].new_full((), torch.inf)
        self._first: Tensor | None = None
        self.loss = self._lowest
        self.diverged = False

    @torch.no_grad()
    def note(self, loss: Tensor) -> None:
        """Record the loss of the variables as they are, before a step moves them."""
        self.loss = loss.detach()
        if self._first is None:
            self._first = self.loss
        lower = self.loss < self._lowest
        self._lowest = torch.where(lower, self.loss, self._lowest)
        for copy, variable in zip(self._copies, self._variables, strict=True):
            torch.where(lower, variable, copy, out=copy)

    @torch.no_grad()
    def rescue(self) -> bool:
        """Whether the search has diverged. If so, the variables and `loss` are at their best."""
        assert self._first is not None
        finite = all(variable.isfinite().all() for variable in self._variables)
        if not (finite and self.loss <= BLOWN_UP * self._first.abs()):
            self.diverged, self.loss = True, self._lowest
            for copy, variable in zip(self._copies, self._variables, strict=True):
                variable.copy_(copy)
        return self.diverged
