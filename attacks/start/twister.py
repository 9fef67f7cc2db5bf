"""The Mersenne Twister's stream, from a few of its bits.

The generator is linear over GF(2), so every stream is a sum of shifted copies of any one
reference stream. A known bit is then a linear equation in the choice of shifts.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from attacks.numerics.bits import WORD, System

STATE_BITS, STATE_WORDS = 19937, 624
EQUATIONS = STATE_BITS + 95  # the spare ones expose a wrong bit, and say which it is
FLOAT_BITS = 24  # PyTorch makes a uniform float of a word's low 24 bits
HALF, QUARTER = 1 << 23, 1 << 22  # the bits that are worth that much of it


@dataclass(frozen=True)
class Clues:
    """In the word at each place, the bits under the mask sum to the value."""

    places: np.ndarray
    masks: np.ndarray
    values: np.ndarray


def _raw(generator: np.random.MT19937, count: int) -> np.ndarray:
    words = np.empty(count, np.uint32)
    for start in range(0, count, 1 << 20):
        words[start : start + (1 << 20)] = generator.random_raw(min(1 << 20, count - start))
    return words


@dataclass(frozen=True)
class Stream:
    """The stream that is the sum of the reference's copies at these shifts."""

    shifts: np.ndarray
    lead: int  # how far before place 0 it can be read

    def uniforms(self, start: int, count: int) -> np.ndarray:
        """`count` floats in [0, 1), from the place `start` on."""
        reference = _reference(self.lead + start, STATE_BITS + STATE_WORDS)
        y = np.bitwise_xor.reduce(sliding_window_view(reference, STATE_WORDS)[self.shifts])
        y ^= y >> 18  # undo the tempering, which turns output into state
        y ^= y << 15 & np.uint32(0xEFC60000)
        x = y
        for _ in range(4):
            x = y ^ x << 7 & np.uint32(0x9D2C5680)
        generator = np.random.MT19937()
        generator.state = {
            "bit_generator": "MT19937",
            "state": {"key": x ^ x >> 11 ^ x >> 22, "pos": 0},
        }
        words = _raw(generator, count)
        words &= np.uint32((1 << FLOAT_BITS) - 1)
        return words.astype(np.float32) / np.float32(1 << FLOAT_BITS)


def _reference(start: int, count: int) -> np.ndarray:
    generator = np.random.MT19937(0)
    generator.random_raw(STATE_WORDS + start, output=False)
    return _raw(generator, count)


def _coefficients(clues: Clues, lead: int) -> np.ndarray:
    """Each clue's row is a window of the reference stream's bits."""
    reference = _reference(lead, int(clues.places.max()) + STATE_BITS + 2 * WORD)
    words = -(-STATE_BITS // WORD)
    rows = np.empty((len(clues.places), 8 * words), np.uint8)
    for mask in np.unique(clues.masks):
        masked = reference & np.uint32(mask)
        bits = (masked == HALF) | (masked == QUARTER)
        for shift in range(8):
            mine = (clues.masks == mask) & (clues.places % 8 == shift)
            packed = np.packbits(bits[shift:], bitorder="little")
            rows[mine] = sliding_window_view(packed, 8 * words)[clues.places[mine] // 8]
    wide = rows.view(np.uint64)
    wide[:, -1] &= np.uint64((1 << STATE_BITS % WORD) - 1)
    return wide


def streams(clues: Clues, lead: int) -> list[Stream]:
    """The streams that agree with all the clues but a few. The surest clues should come first."""
    system = System(_coefficients(clues, lead), STATE_BITS)
    return [Stream(shifts, lead) for shifts in system.solutions(clues.values)]
