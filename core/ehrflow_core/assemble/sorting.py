"""Sorting rows on several integer keys with numpy's vectorised sort, which takes only one."""

from collections.abc import Callable, Iterable

import numpy as np

from ehrflow_core import Ints


def order_by(groups: Ints, keys: Iterable[Callable[[Ints], Ints]]) -> Ints:
    """The order that sorts each run of equal `groups` by the keys. `groups` must ascend.

    Each pass packs (group, as many of a key's top bits as fit, position) into one word. Only rows that are still
    tied go on to the next, so a key is a function from rows to their values, and late keys cost next to nothing.
    """
    order = np.arange(len(groups))
    tied, rows = order.copy(), order.copy()  # places in `order` that are still open, and the rows in them
    groups = groups.astype(np.int64) - groups[:1]
    for key in keys:
        if not len(tied):
            break
        values = key(rows).astype(np.int64)
        values -= values.min()
        remaining = int(values.max()).bit_length()
        while remaining and len(tied):
            position_bits = len(tied).bit_length()
            bits = min(remaining, 63 - position_bits - int(groups[-1]).bit_length())
            remaining -= bits
            packed = groups << bits | values >> remaining
            if remaining:
                values &= (1 << remaining) - 1
            if (packed[1:] < packed[:-1]).any():
                packed <<= position_bits
                packed |= np.arange(len(tied))
                packed.sort()
                moved = packed & ((1 << position_bits) - 1)
                packed >>= position_bits
                order[tied] = rows = rows.take(moved)
                values = values.take(moved) if remaining else values

            opens = np.ones(len(tied) + 1, dtype=bool)
            np.not_equal(packed[1:], packed[:-1], out=opens[1:-1])
            still = np.flatnonzero(~(opens[:-1] & opens[1:]))
            tied, rows, groups = tied.take(still), rows.take(still), np.cumsum(opens.take(still), dtype=np.int64)
            values = values.take(still) if remaining else values
    return order
