"""Training the networks side by side, until their patients held aside stop gaining."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ehrflow_core import Context, Curve, Floats, Ints
from ehrflow_plugins.predictors.multitask._batches import Sampler
from ehrflow_plugins.predictors.multitask._team import Architecture, Team
from ehrflow_plugins.predictors.multitask.model import Network

_MEMBERS_A_TEAM, _FEWEST_TEAMS = 2, 2  # Larger teams share more work, but leave cores idle.
_GROWTH, _FEWEST_STEPS_A_ROUND = 0.25, 8
_MOST_WATCHED = 20_000  # rows a member
_FEWEST_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 40, 1.5, 25
_USUAL_STEPS, _USUAL_EPOCHS = 320, 4  # Before the first of these, slow gains are no reason to stop.
_PATIENCE = 2  # rounds
_LEAST_GAIN = 0.03  # of all that was gained over the base rates


class Ensemble:
    """Member i holds aside the rows of fold i. They stop at one step: a pooled loss steadies that on small data."""

    def __init__(self, sampler: Sampler, folds: Ints, members: int, architecture: Architecture, context: Context):
        self._data, self._folds, self._context = sampler.data, folds, context
        count = max(-(-members // _MEMBERS_A_TEAM), min(members, _FEWEST_TEAMS))
        self._members, teams = members, np.array_split(np.arange(members), count)
        self._teams = context.threads(
            lambda own: Team(sampler, folds != own[:, None], architecture, context.rng("multitask", int(own[0]))), teams
        )

    def train(self, most_steps: int | None) -> tuple[Floats, Curve]:
        """The log-odds of the labelled rows held aside, NaN elsewhere, and the curve of their loss."""
        data, rng = self._data, self._context.rng("watched")
        held_aside = [data.labelled[self._folds[data.labelled] == fold] for fold in range(self._members)]
        watched = [rng.permutation(rows)[:_MOST_WATCHED] for rows in held_aside]
        inputs, truth = [data.inputs[rows] for rows in watched], data.hazards.take(np.concatenate(watched))
        pairs = max(float(truth.weights.sum()), 1)
        base = truth.log_loss(np.broadcast_to(data.hazards.base_log_odds(), truth.values.shape)) / pairs
        fewest = max(_FEWEST_STEPS, _FEWEST_EPOCHS * self._teams[0].steps_an_epoch)
        most_steps = most_steps or int(fewest / _FEWEST_EPOCHS * _MOST_EPOCHS)
        usual = min(_USUAL_STEPS, _USUAL_EPOCHS * self._teams[0].steps_an_epoch)
        steps, losses = [0], list[float]()
        with self._context.progress.task("Training networks") as advance:
            while steps[-1] < most_steps:
                if steps[-1] >= fewest and _has_stalled(base, losses, early=steps[-1] < usual):
                    break
                more = max(int(_GROWTH * steps[-1]), _FEWEST_STEPS_A_ROUND, int(fewest / 3) * (not losses))
                steps.append(min(steps[-1] + more, most_steps))
                self._descend([1.0] * (steps[-1] - steps[-2]), advance)
                losses.append(truth.log_loss(np.vstack(self._margins(inputs))) / pairs)
                for team in self._teams if losses[-1] <= min(losses) else ():
                    team.remember()
        for team in self._teams:
            team.go_back()
        held_out = np.full((len(self._folds), truth.values[0].size), np.nan, np.float32)
        held_out[np.concatenate(held_aside)] = np.vstack(self._margins([data.inputs[rows] for rows in held_aside]))
        curve = Curve("Training of multitask", "Step", "Held-out loss", tuple(map(float, steps[1:])), tuple(losses))
        return held_out, curve

    def finish(self) -> Network:
        """Each member trains a little longer, at a falling rate, and now also on the patients that it held aside."""
        steps = int(self._teams[0].regularisation.finishing * self._teams[0].steps)
        for team in self._teams:
            team.learn_from(np.ones((1, len(self._folds)), np.bool_))
        with self._context.progress.task("Finishing networks", steps) as advance:
            self._descend(np.linspace(1.3, 0, steps, endpoint=False).clip(max=1).tolist(), advance)
        return Network.mean(self._networks())

    def _networks(self) -> list[Network]:
        return [network for team in self._teams for network in team.networks()]

    def _margins(self, inputs: list[Floats]) -> list[Floats]:
        pairs = zip(self._networks(), inputs, strict=True)
        return self._context.threads(lambda pair: pair[0].margins(pair[1]), pairs)

    def _descend(self, rates: list[float], advance: Callable[[int], None]) -> None:
        """A step at each of these shares of the learning rate. Cores beyond one a team take shards of its batches."""
        threads = -(-self._context.jobs // len(self._teams))

        def descend(team: Team) -> None:
            with ThreadPoolExecutor(threads) as pool:
                for rate in rates:
                    team.step(pool.map if threads > 1 else map, rate)
                    advance(team is self._teams[0])

        self._context.threads(descend, self._teams)


def _has_stalled(base: float, losses: list[float], *, early: bool) -> bool:
    """Whether the latest rounds gained little, or nothing if it is `early`; or the last one clearly lost."""
    if len(losses) <= _PATIENCE:
        return False
    little = _LEAST_GAIN * max(base - min(losses), 0)
    gain, loss = min(losses[:-_PATIENCE]) - min(losses), losses[-1] - min(losses)
    return gain <= (0 if early else little) or 0 < little / 2 < loss
