"""Decision trees as plain arrays, which send 64 cases down a branch with one machine instruction."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Bools, Floats, Ints, Matrix, ModelError, offsets_of
from ehrflow_plugins.predictors.trees.splits import Bits, Splits, pack, unpack

_BLOCK = 4096  # cases scored at once: the leaves of a forest then stay in the cache


@frozen(eq=False)
class Forest:
    """Trees with equally many leaves, some of which may be empty.

    A tree starts as leaf 0. Step s divides the cases of leaf `split[s]` by split `asked[s]`, and moves those that
    go right to the new leaf s + 1. A step that names that leaf itself does nothing.
    """

    split: Ints  # (steps, trees)
    asked: Ints  # (steps, trees)
    values: Floats  # (steps + 1, trees)

    def __attrs_post_init__(self) -> None:
        if not (
            self.split.ndim == 2
            and self.asked.shape == self.split.shape
            and self.values.shape == (len(self.split) + 1, self.split.shape[1])
            and ((self.split >= 0) & (self.split - 1 <= np.arange(len(self.split))[:, None]) & (self.asked >= 0)).all()
            and np.isfinite(self.values).all()
        ):
            raise ModelError("The model's trees are damaged. Fit it again.")

    def mean(self, sides: Bits, cases: int, voters: Bools | None = None) -> Floats:
        """Each case's mean leaf value, over all trees or its `voters` (trees, cases); NaN if it has none."""
        leaves = self._leaves(sides, cases)
        values = self.values.T
        votes: Ints | int = len(values)
        if voters is not None:
            # The other trees are sent to one more leaf, which is worth nothing.
            leaves, values = (leaves + 1) * voters, np.pad(values, ((0, 0), (1, 0)))
            votes = voters.sum(axis=0, dtype=np.int32)
        total = np.zeros(cases, np.float32)
        for tree_values, tree_leaves in zip(np.ascontiguousarray(values), leaves, strict=True):
            total += tree_values.take(tree_leaves)
        with np.errstate(invalid="ignore"):
            return np.divide(total, votes, dtype=np.float32)

    def _leaves(self, sides: Bits, cases: int) -> Ints:
        """The leaf that each case reaches, (trees, cases)."""
        steps, trees = self.split.shape
        members = np.zeros((steps + 1, trees, sides.shape[1]), np.uint64)
        members[0] = pack(np.ones(cases, np.bool_))
        every_leaf = members.reshape((steps + 1) * trees, sides.shape[1])
        for step, parents in enumerate(self.split.astype(np.intp) * trees + np.arange(trees)):
            held = every_leaf.take(parents, axis=0)
            moved = np.bitwise_and(held, sides.take(self.asked[step], axis=0), out=members[step + 1])
            held ^= moved
            every_leaf[parents] = held
        # Folding the upper half of the leaves onto the lower gives their numbers, one binary digit at a time.
        leaves = np.zeros((trees, cases), np.min_scalar_type(steps + 1))
        for digit in reversed(range(steps.bit_length())):
            members, upper = members[: 1 << digit], members[1 << digit :]
            members[: len(upper)] |= upper
            leaves += leaves
            leaves += unpack(np.bitwise_or.reduce(upper, axis=0), cases)
        return leaves


@frozen(eq=False)
class Forests:
    """One forest a disease, and the splits that they share."""

    questions: Splits  # under the name that format 1 stores
    forests: tuple[Forest, ...]

    def __attrs_post_init__(self) -> None:
        if any((forest.asked >= len(self.questions)).any() for forest in self.forests):
            raise ModelError("The model's trees are damaged. Fit it again.")

    @classmethod
    def compact(cls, splits: Splits, forests: Sequence[Forest]) -> Self:
        """Keep only the splits that some tree uses."""
        used = np.zeros(len(splits), np.bool_)
        for forest in forests:
            used[forest.asked] = True
        numbers = np.cumsum(used, dtype=np.int32) - 1
        renumbered = tuple(evolve(forest, asked=numbers[forest.asked]) for forest in forests)
        return cls(splits.take(np.flatnonzero(used)), renumbered)

    @classmethod
    def of_single_trees(cls, trees: Sequence[tuple[Any, Floats]]) -> Self:
        """For each disease, a scikit-learn `tree_` and the score of each of its nodes; or None and one score."""
        columns, thresholds, forests = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)], []
        forks = [np.flatnonzero(tree.children_left >= 0) if tree else np.zeros(0, np.intp) for tree, _ in trees]
        for (tree, scores), nodes, first in zip(
            trees, forks, offsets_of(np.array(list(map(len, forks)))), strict=False
        ):
            leaf_of, node_of = np.zeros(len(scores), np.int32), np.zeros(len(nodes) + 1, np.intp)
            for step, node in enumerate(nodes):
                for leaf, child in (leaf_of[node], tree.children_left[node]), (step + 1, tree.children_right[node]):
                    leaf_of[child], node_of[leaf] = leaf, child
            asked = np.arange(first, first + len(nodes), dtype=np.int32)
            forests.append(Forest(leaf_of[nodes, None], asked[:, None], scores[node_of, None].astype(np.float32)))
            if tree:
                columns.append(tree.feature[nodes].astype(np.int32))
                thresholds.append(_rounded_down(tree.threshold[nodes]).astype(np.float32))
        return cls(Splits(np.concatenate(columns), np.concatenate(thresholds)), tuple(forests))

    def means(self, matrix: Matrix) -> Floats:
        """Each forest's mean leaf value, (cases, diseases)."""
        means = np.empty((matrix.shape[0], len(self.forests)), np.float32)
        for block in blocks_of(len(means)):
            sides = self.questions.goes_right(matrix[block])
            for disease, forest in enumerate(self.forests):
                means[block, disease] = forest.mean(sides, block.stop - block.start)
        return means


def blocks_of(cases: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, cases)) for start in range(0, cases, _BLOCK))


def _rounded_down(thresholds: Floats) -> Floats:
    """As float32, so that every float32 value stays on its side."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
