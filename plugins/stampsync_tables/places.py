"""Sets of places in a text, with a bit for each byte, so that one operation such as `a & ~b` covers 64 bytes."""

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.uint64]
_WORD, _FULL = np.dtype("<u8"), np.uint64(2**64 - 1)


def where(flags: NDArray[np.bool_]) -> Places:
    """There is room for one place after the last flag."""
    bits = np.zeros(len(flags) // 64 * 8 + 8, np.uint8)
    bits[: (len(flags) + 7) // 8] = np.packbits(flags, bitorder="little")
    return bits.view(_WORD)


def as_bytes(places: Places) -> NDArray[np.uint8]:
    """First places first, whatever the processor's byte order."""
    return places.astype(_WORD, copy=False).view(np.uint8)


def as_flags(places: Places, count: int | None = None) -> NDArray[np.uint8]:
    return np.unpackbits(as_bytes(places), count=count, bitorder="little")


def offsets(places: Places) -> NDArray[np.intp]:
    return np.flatnonzero(as_flags(places).view(np.bool_))


def after(places: Places) -> Places:
    """The place that follows each of these."""
    moved: Places = places << np.uint64(1)
    moved[1:] |= places[:-1] >> 63
    return moved


def before(places: Places) -> Places:
    moved: Places = places >> np.uint64(1)
    moved[:-1] |= places[1:] << 63
    return moved


def between_pairs(places: Places) -> Places:
    """From the first of these up to the second, from the third up to the fourth, and so on."""
    odd = places.copy()
    for step in (1, 2, 4, 8, 16, 32):
        odd ^= odd << step
    odd[1:] ^= np.bitwise_xor.accumulate(odd[:-1] >> 63) * _FULL
    return odd


def next_of(stops: Places, places: Places) -> Places:
    """For each place, the nearest of `stops` at or after it. Adding carries a bit through all that is no stop."""
    if not places.any():
        return places
    others = ~stops
    total = others + (places & others)
    # A carry out of one word goes on through any full words after it, which is the same sum, with a bit for each word.
    full, overflowed = (int.from_bytes(where(flags).tobytes(), "little") for flags in (total == _FULL, total < others))
    carried = (full + (overflowed << 1)) ^ full
    total += as_flags(np.frombuffer(carried.to_bytes(len(total) // 64 * 8 + 8, "little"), _WORD), len(total))
    return (total | places) & stops


def previous_of(stops: Places, places: Places) -> Places:
    """For each place, the nearest of `stops` at or before it."""
    return _mirrored(next_of(_mirrored(stops), _mirrored(places))) if places.any() else places


def _mirrored(places: Places) -> Places:
    return np.packbits(as_flags(places[::-1].byteswap()), bitorder="big").view(_WORD)
