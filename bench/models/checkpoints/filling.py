"""Putting a state dict into a module whose names or head may differ from it."""

from torch import nn

from bench.errors import InputError
from bench.models.checkpoints.effective import folded, plain_copy
from bench.models.checkpoints.heads import replace_head, resize_heads
from bench.models.checkpoints.layers import BOOKKEEPING, aligned, renumbered
from bench.models.checkpoints.reading import State
from bench.models.checkpoints.renaming import current_names


def renamed_for(model: nn.Module, state: State) -> State:
    """Put the keys under the model's own prefix, with the names that its library uses today."""
    state = aligned(state, model.state_dict())
    return {new: state[old] for old, new in current_names(model, list(state)).items()}


def filled(
    model: nn.Module, state: State, spec: str, any_head: bool
) -> tuple[nn.Module, list[str]]:
    """Return the model with these weights, and notes. With `any_head` the head may be another."""
    given, state, notes = state, renamed_for(model, state), []
    if not model.state_dict().keys() <= state.keys():
        model = plain_copy(model)
        state = renamed_for(model, folded(given))
    own = model.state_dict()
    mostly_unknown = 2 * len(own.keys() & state.keys()) < len(own)
    if any_head and mostly_unknown and (ordered := renumbered(folded(given), own)):
        state = ordered
        notes.append("Its layers have other names, and were taken in their order.")
    if any_head:
        resize_heads(model, state)
        state, head_notes = replace_head(model, state)
        notes += head_notes
    wanted, children = model.state_dict(), dict(model.named_children())
    others = [key for key in state if key not in wanted and not key.endswith("_tracked")]
    ignored = [
        key
        for key in others
        if key.startswith("/")
        or key.partition(".")[0] not in children
        and (BOOKKEEPING.search(key) or not key.endswith(("weight", "bias")))
    ]
    problems = {
        "missing": [key for key in wanted if key not in state and not key.endswith("_tracked")],
        "unexpected": [key for key in others if key not in ignored],
        "of another shape": [
            f"{key} {tuple(state[key].shape)}, not {tuple(tensor.shape)}"
            for key, tensor in wanted.items()
            if key in state and state[key].shape != tensor.shape
        ],
    }
    if any(problems.values()):
        listed = [
            f"{len(keys)} {what} ({', '.join(keys[:3])})" for what, keys in problems.items() if keys
        ]
        hint = ". For a changed architecture, give --model file.py:factory" if any_head else ""
        raise InputError(f"the checkpoint's keys do not fit {spec}: {'; '.join(listed)}{hint}")
    model.load_state_dict({key: state[key] for key in wanted if key in state}, strict=False)
    if ignored:
        names = ", ".join(key.lstrip("/") for key in ignored[:6])
        notes.append(f"{len(ignored)} other tensor(s) were ignored: {names}.")
    return plain_copy(model), notes
