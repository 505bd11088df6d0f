"""Growing all the trees of one disease together, on sets of cases held as bits.

The cases that a split sends right are one AND away, and counting them is one instruction a word. Nothing is
sorted, and every array operation serves all the trees.
"""

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Floats, Ints, Matrix
from ehrflow_plugins.predictors.trees.forests import Forest, blocks_of
from ehrflow_plugins.predictors.trees.splits import WORD, Bits, Splits, pack, words_for

_POOLED_SAMPLES = 16  # A class offers the trees this many times the cases that one tree draws.
_POOLED_SIDES = 1 << 29  # bits, for each class
_FEWEST_HANDS = 64
_TINY = 1e-9


@frozen(kw_only=True)
class Growth:
    """The limits on one tree; `RandomForest` describes them."""

    candidates: int
    max_cases: int
    leaves: int | None
    min_leaf: int
    shrinkage: float


def grow_forest(
    matrix: Matrix,
    splits: Splits,
    classes: tuple[Ints, Ints],
    weights: Floats | None,
    bags: Bools,
    growth: Growth,
    rng: np.random.Generator,
) -> tuple[Forest, Ints]:
    """A forest whose leaves hold the share of positives when both classes weigh the same, and each tree's bag.

    `classes` are the rows of the positives and of the negatives, and `bags` (trees, rows) those that each tree may
    learn from. A bag that lacks either class grows no tree. `weights` are the rows' chances of being drawn.
    """
    drawn = min(*map(len, classes), growth.max_cases)
    if not drawn or not len(splits):
        nothing = np.zeros((0, 0), np.int32)
        return Forest(nothing, nothing, np.zeros((1, 0), np.float32)), np.zeros(0, np.intp)
    words = words_for(drawn)
    pooled = WORD * max(words, min(_POOLED_SAMPLES * words, _POOLED_SIDES // (WORD * len(splits))))
    pools = [_pool(rows, pooled, weights, rng) for rows in classes]
    sizes = [words_for(len(pool)) for pool in pools]
    # The pools are shuffled, so random words are random cases. The axes are class, word and tree.
    taken = np.stack([rng.random((size, len(bags))).argsort(axis=0)[:words] for size in sizes])
    taken[1] += sizes[0]
    roots = np.hstack([pack(bags[:, pool]) for pool in pools])[np.arange(len(bags)), taken]
    grown = np.flatnonzero(roots.any(axis=1).all(axis=0))
    hands = _deal(len(splits), growth.candidates, rng)
    sides = np.empty((sum(sizes), *hands.shape), np.uint64)
    filled = 0
    for rows in (pool[block] for pool in pools for block in blocks_of(len(pool))):
        found = splits.goes_right(matrix[rows]).T
        found.take(hands, axis=1, out=sides[filled : (filled := filled + len(found))], mode="clip")
    leaves = growth.leaves or round(1 + 1.25 * np.sqrt(drawn))
    return _grow(roots[..., grown], taken[..., grown], sides, hands, leaves, growth, rng), grown


def _pool(rows: Ints, most: int, weights: Floats | None, rng: np.random.Generator) -> Ints:
    """Some of the rows in random order. A bit has no weight, so a heavier row is repeated instead."""
    if weights is None or not np.ptp(weights[rows]):
        return rng.choice(rows, min(len(rows), most), replace=False)
    # Systematic resampling, at twice the size so that light rows are not lost.
    rows, size = rng.permutation(rows), min(2 * len(rows), most)
    ends = np.cumsum(weights[rows], dtype=np.float64)
    return rng.permutation(rows[np.searchsorted(ends / ends[-1], (np.arange(size) + rng.random()) / size)])


def _deal(splits: int, size: int, rng: np.random.Generator) -> Ints:
    """Random sets of splits, covering them all. A node weighs one set, whose sides lie together in memory."""
    hands = max(_FEWEST_HANDS, -(-splits // size))
    decks = np.tile(np.arange(splits, dtype=np.int32), (-(-hands * size // splits), 1))
    return rng.permuted(decks, axis=1).ravel()[: hands * size].reshape(hands, size)


def _grow(
    roots: Bits, taken: Ints, sides: Bits, hands: Ints, leaves: int, growth: Growth, rng: np.random.Generator
) -> Forest:
    """Split each tree's most impure leaf by the best split of a random hand, until there are enough leaves."""
    trees = np.arange(roots.shape[-1])
    sides, taken = sides.reshape(-1, hands.shape[1]), taken * len(hands)
    members = np.zeros((*roots.shape, leaves), np.uint64)
    members[..., 0] = roots
    counts = np.zeros((2, len(trees), leaves), np.float32)
    counts[..., 0] = _count(roots)
    # Both classes weigh as much as the smaller, whose cases count one each.
    weights = counts[..., :1].min(axis=0) / counts[..., :1]
    values = np.full((len(trees), leaves), 0.5, np.float32)
    priority = np.zeros_like(values)
    priority[:, 0] = 1
    split, asked = np.zeros((2, leaves - 1, len(trees)), np.int32)
    for step in range(leaves - 1):
        leaf, hand = priority.argmax(axis=1), rng.integers(len(hands), size=len(trees))
        held, size = members[..., trees, leaf], counts[:, trees, leaf, None]
        moving = sides.take(taken + hand, axis=0)
        moving &= held[..., None]
        yes = _count(moving)
        gain = _gain(yes, size, weights, growth.min_leaf)
        best = gain.argmax(axis=1)
        divides = gain[trees, best] > 0
        moved, moved_size = moving[..., trees, best] * divides, yes[:, trees, best] * divides
        split[step], asked[step] = np.where(divides, leaf, step + 1), hands[hand, best]
        members[..., trees, leaf], members[..., step + 1] = held ^ moved, moved
        # A leaf with no use for this hand may yet get another, but lets other leaves go first.
        patience = priority[trees, leaf] / 2
        parent_value = values[trees, leaf]
        for child, child_size in (leaf, size[..., 0] - moved_size), (step + 1, moved_size):
            counts[:, trees, child] = child_size
            positive, negative = child_size * weights[..., 0]
            weight = positive + negative + _TINY
            value = (positive + growth.shrinkage * parent_value) / (weight + growth.shrinkage)
            values[trees, child] = np.where(divides, value, parent_value)
            priority[trees, child] = positive * negative / weight * (child_size.sum(axis=0) >= 2 * growth.min_leaf)
        priority[trees[~divides], leaf[~divides]] = patience[~divides]
    return Forest(split, asked, np.ascontiguousarray(values.T))


def _count(sets: Bits) -> Floats:
    """The size of each set, whose words lie along the second axis."""
    sizes: Ints = np.bitwise_count(sets).sum(axis=1, dtype=np.min_scalar_type(WORD * sets.shape[1]))
    return sizes.astype(np.float32)


def _gain(yes: Floats, size: Floats, weights: Floats, min_leaf: int) -> Floats:
    """In proportion to the fall in Gini impurity, or 0 where a side is too small. The first axis is the class."""
    moved, whole = yes * weights, size * weights
    right = moved[0] + moved[1]
    left = whole[0] + whole[1] - right
    cases = yes[0] + yes[1]
    allowed = (cases >= min_leaf) & (cases <= size[0] + size[1] - min_leaf)
    gain: Floats = np.square(moved[0] * whole[1] - moved[1] * whole[0]) / (np.abs(left * right) + _TINY) * allowed
    return gain
