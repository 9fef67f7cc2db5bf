"""Putting a state dict into a module whose names or head may differ from it."""

import torch
from torch import nn

from bench.errors import InputError
from bench.models.checkpoints.effective import folded, plain_copy
from bench.models.checkpoints.heads import refuse_other_head, replace_head, resize_heads
from bench.models.checkpoints.layers import aligned, misfits, renumbered, without_prefix
from bench.models.checkpoints.reading import State
from bench.models.checkpoints.renaming import converted_by_timm, current_names
from bench.models.network import Network


def renamed_for(model: nn.Module, state: State) -> State:
    """Put the keys under the model's own prefix, with the names that its library uses today."""
    own = model.state_dict()
    ways = [aligned(state, own)]
    if own.keys() - ways[0].keys():  # older keys may be too unlike to show the prefix
        ways = [converted_by_timm(model, each) for each in (ways[0], without_prefix(state))]
    state = min(ways, key=lambda each: len(misfits(own, each)))
    return {new: state[old] for old, new in current_names(model, list(state)).items()}


def unused_by(model: nn.Module, state: State) -> State:
    """Return the state's tensors that the model has no place for, and does not work out itself."""
    own, worked_out = model.state_dict(), dict(model.named_buffers(remove_duplicate=False))

    def is_worked_out(key: str) -> bool:
        if key not in worked_out or worked_out[key].shape != state[key].shape:
            return False
        return torch.allclose(worked_out[key].float(), state[key].float(), 1e-2)  # or in 16 bits

    return {
        key: tensor
        for key, tensor in state.items()
        if key not in own and not key.endswith("_tracked") and not is_worked_out(key)
    }


def _misfit(model: nn.Module, state: State) -> str:
    """Say which tensors keep the state from fitting the model."""
    own = model.state_dict()
    unfit = misfits(own, state)
    problems = {
        "missing": [key for key in unfit if key not in state],
        "unexpected": [key.lstrip("/") for key in unused_by(model, state)],
        "of another shape": [
            f"{key} {tuple(state[key].shape)}, not {tuple(own[key].shape)}"
            for key in unfit
            if key in state
        ],
    }
    return "; ".join(
        f"{len(keys)} {what} ({', '.join(keys[:3])})" for what, keys in problems.items() if keys
    )


def filled(model: nn.Module, state: State, spec: str, any_head: bool) -> Network:
    """Return the model with these weights. With `any_head` the head may be another."""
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
        refuse_other_head(model, state, spec)
    if misfits(own := model.state_dict(), state):
        hint = ". For a changed architecture, give --model file.py:factory" if any_head else ""
        raise InputError(f"the checkpoint's keys do not fit {spec}: {_misfit(model, state)}{hint}")
    model.load_state_dict({key: state[key] for key in own if key in state}, strict=False)
    return Network(plain_copy(model), notes, unused=unused_by(model, state))
