"""Training the networks side by side, until their patients held aside stop gaining."""

from typing import TYPE_CHECKING

import numpy as np

from ehrflow_core import Context, Curve, Floats, Ints, Labels, Matrix
from ehrflow_plugins.predictors.linear.solver import LOGISTIC
from ehrflow_plugins.predictors.multitask.model import Network

if TYPE_CHECKING:
    from ehrflow_plugins.predictors.multitask._member import Member

_STEPS_A_ROUND = 10, 60
_MOST_WATCHED = 2500  # rows a member
_FEWEST_ROUNDS, _PATIENCE = 8, 2
_LEAST_GAIN = 1e-4
_FINISHING_SHARE = 0.4  # of the steps so far


def log_loss(margins: Floats, labels: Labels) -> float:
    """Summed over the eligible pairs."""
    losses = LOGISTIC.value(np.where(labels.values, margins, -margins))
    return float(losses.sum(where=labels.eligible, dtype=np.float64))


def centre_folds(margins: Floats, folds: list[Ints]) -> Floats:
    """Held-out log-odds with each fold moved to the common mean.

    A model that misses a fold's positives has a lower base rate, which would read as a sign against the scores.
    """
    level, moved = margins[np.concatenate(folds)].mean(axis=0), margins.copy()
    for rows in filter(len, folds):
        moved[rows] += level - margins[rows].mean(axis=0)
    return moved


def train_together(
    members: "list[Member]", held_aside: list[Ints], inputs: Matrix, labels: Labels, most_steps: int, context: Context
) -> tuple[list[Network], Curve]:
    """All members stop at one step: pooling their held-out losses steadies the choice on small data."""
    chosen = [context.rng("watched").permutation(rows)[:_MOST_WATCHED] for rows in held_aside]
    watched = [(inputs[rows], labels.take(rows)) for rows in chosen]
    pairs = max(sum(int(part.eligible.sum()) for _, part in watched), 1)
    steps = [0]
    losses: list[float] = []
    best: list[Network] = []
    with context.progress.task("Training networks") as advance:

        def catch_up(number: int) -> tuple[Network, float]:
            for _ in range(steps[-2], steps[-1]):
                members[number].step()
                advance(1)
            network, (rows, part) = members[number].network(), watched[number]
            return network, log_loss(network.margins(rows), part)

        while steps[-1] < most_steps and not _has_stalled(losses):
            steps.append(min(steps[-1] + int(np.clip(steps[-1] // 4, *_STEPS_A_ROUND)), most_steps))
            networks, parts = zip(*context.threads(catch_up, range(len(members))), strict=True)
            losses.append(sum(parts) / pairs)
            if losses[-1] <= min(losses):
                best = list(networks)
                for member in members:
                    member.remember()
    return best, Curve("Training of multitask", "Step", "Held-out loss", tuple(map(float, steps[1:])), tuple(losses))


def finish_together(members: "list[Member]", curve: Curve, context: Context) -> Network:
    """From its best step, each member trains a little longer, now also on the patients that it held aside."""
    steps = int(_FINISHING_SHARE * curve.x[int(np.argmin(curve.y))])
    with context.progress.task("Finishing networks", steps * len(members)) as advance:

        def finish(member: "Member") -> Network:
            member.go_on_with_everyone()
            for _ in range(steps):
                member.step()
                advance(1)
            return member.network()

        return Network.mean(context.threads(finish, members))


def _has_stalled(losses: list[float]) -> bool:
    return len(losses) >= _FEWEST_ROUNDS and min(losses[-_PATIENCE:]) > min(losses[:-_PATIENCE]) * (1 - _LEAST_GAIN)
