"""The Mersenne Twister's stream, from a few of its bits.

The generator is linear over GF(2), so every stream is a sum of shifted copies of any one
reference stream. A known bit is then a linear equation in the choice of shifts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from attacks.rewinding.bits import WORD, System

STATE_BITS = 19937
STATE_WORDS = 624
EQUATIONS = STATE_BITS + 95  # the spare ones expose a wrong bit, and say which it is


class Precision(NamedTuple):
    """How a float is drawn: it takes `stride` words, and leads with one word's low `bits`."""

    bits: int
    stride: int = 1


# float32, float64; and bfloat16 and float16 as older versions of PyTorch draw them.
PRECISIONS = (Precision(24), Precision(21, 2), Precision(8), Precision(11))


class Clues(NamedTuple):
    """Known bits: each place's float has this first binary digit, or (where `two`) sum of two."""

    places: np.ndarray
    two: np.ndarray
    values: np.ndarray


def _raw(generator: np.random.MT19937, count: int) -> np.ndarray:
    """The generator's next `count` words."""
    words = np.empty(count, np.uint32)
    for start in range(0, count, 1 << 20):
        words[start : start + (1 << 20)] = generator.random_raw(min(1 << 20, count - start))
    return words


@dataclass(frozen=True)
class Stream:
    """The stream that is the sum of the reference's copies at these shifts."""

    shifts: np.ndarray
    lead: int  # how far before place 0 it can be read
    precision: Precision

    def uniforms(self, start: int, count: int) -> np.ndarray:
        """`count` floats in [0, 1), from the place `start` on."""
        bits, stride = self.precision
        reference = _reference(stride * (self.lead + start), STATE_BITS + STATE_WORDS)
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
        words = _raw(generator, stride * count)[::stride]
        words &= np.uint32((1 << bits) - 1)
        return words.astype(np.float32) / np.float32(1 << bits)


def _reference(start: int, count: int) -> np.ndarray:
    """`count` words of the reference stream, from the place `start` on."""
    generator = np.random.MT19937(0)
    generator.random_raw(STATE_WORDS + start, output=False)
    return _raw(generator, count)


def _coefficients(clues: Clues, lead: int, precision: Precision) -> np.ndarray:
    """The equations' packed rows. Each is a window of the reference stream's bits."""
    places = precision.stride * clues.places
    words = -(-STATE_BITS // WORD)
    reference = _reference(precision.stride * lead, int(places.max()) + STATE_BITS + 2 * WORD)
    rows = np.empty((len(places), 8 * words), np.uint8)
    for two in np.unique(clues.two):
        bits = (reference ^ (reference << 1) * two) >> (precision.bits - 1) & 1
        for shift in range(8):
            mine = (clues.two == two) & (places % 8 == shift)
            packed = np.packbits(bits[shift:], bitorder="little")
            rows[mine] = sliding_window_view(packed, 8 * words)[places[mine] // 8]
    wide = rows.view(np.uint64)
    wide[:, -1] &= np.uint64((1 << STATE_BITS % WORD) - 1)
    return wide


def streams(clues: Clues, lead: int, precision: Precision) -> list[Stream]:
    """The streams that agree with all the clues but a few. The surest clues should come first."""
    system = System(_coefficients(clues, lead, precision), STATE_BITS)
    return [Stream(shifts, lead, precision) for shifts in system.solutions(clues.values)]
