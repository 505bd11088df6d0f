"""The default model's network, trained on one part of the patients after another."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from attrs import Factory, define

from ehrflow_core import Context, Curve, DataError, Ints, Labels, Matrix
from ehrflow_plugins.predictors.hazards import Hazards
from ehrflow_plugins.predictors.multitask._batches import Sampler
from ehrflow_plugins.predictors.multitask._team import Architecture, Team
from ehrflow_plugins.predictors.multitask.families import Families
from ehrflow_plugins.predictors.multitask.model import Inputs, Network
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet, fullest_rows
from ehrflow_plugins.pretrained.corpus import Corpus
from ehrflow_plugins.pretrained.folder import Checkpoint
from ehrflow_plugins.pretrained.lessons import Lessons
from ehrflow_plugins.pretrained.model import Forecaster
from ehrflow_plugins.representers.timeline.columns import FittedTimeline

_UNITS = 128
_PATIENTS_A_PART, _EVENTS_A_PART = 8000, 2_000_000
_MOST_PARTS_AT_ONCE = 4
_GROWTH, _FEWEST_STEPS, _MOST_PASSES = 0.3, 40, 25
_PATIENCE, _LEAST_GAIN = 2, 0.02  # checks, and the share of all that was gained over the base rates
_FINISHING_SHARE = 0.4


@define
class _Progress:
    """All that a stopped training needs to go on. A round is one part of the patients."""

    rounds: int = 0
    checked: list[int] = Factory(list)  # after which rounds
    losses: list[float] = Factory(list)
    finishing: tuple[int, ...] = ()  # the rounds between which the rate falls, once training has levelled off
    best: Network | None = None
    team: dict[str, Any] = Factory(dict)

    def next_stop(self, fewest: int) -> int:
        last = self.checked[-1] if self.checked else 0
        return self.finishing[1] if self.finishing else max(last + 1, int(last * (1 + _GROWTH)), fewest)

    def has_levelled(self, base: float) -> bool:
        least = min(self.losses)
        return len(self.losses) > _PATIENCE and min(self.losses[:-_PATIENCE]) - least <= _LEAST_GAIN * abs(base - least)


class _Parts:
    """What a round learns from depends on its number alone."""

    def __init__(self, lessons: Lessons, timeline: FittedTimeline, context: Context) -> None:
        self._lessons, self._timeline, self._context = lessons, timeline, context
        corpus = lessons.corpus
        events = int(corpus.histories().sizes().sum())
        self.a_pass = max(-(-len(corpus.learners) // _PATIENTS_A_PART), -(-events // _EVENTS_A_PART))
        histories, labels = lessons.draw(self._patients(0), context.rng("cutoffs", 0))
        features = timeline.transform(histories)
        self.inputs = Inputs.fit(features)
        origins = [(features.origins or ())[column] for column in self.inputs.columns]
        self._has_origin = np.array(origins) != ""
        self._links = Families.of(origins, self.inputs.of(features.matrix[labels.extra]), lessons.codes(), 0)
        self.first = self._sampler(self.inputs.of(features.matrix), labels)

    def _patients(self, number: int) -> Ints:
        order = self._context.rng("parts", number // self.a_pass).permutation(self._lessons.corpus.learners)
        return np.sort(order[number % self.a_pass :: self.a_pass])

    def _draw(self, patients: Ints, purpose: int | str) -> tuple[Matrix, Labels]:
        histories, labels = self._lessons.draw(patients, self._context.rng("cutoffs", purpose))
        return self.inputs.of(self._timeline.transform(histories).matrix), labels

    def _sampler(self, inputs: Matrix, labels: Labels) -> Sampler:
        fullest, links = fullest_rows(inputs, labels), self._links
        return Sampler(TrainingSet.of(inputs, labels, Hazards.of(labels), links, self._has_origin, fullest), links)

    def samplers(self, rounds: range) -> Iterator[Sampler]:
        together = min(self._context.jobs, _MOST_PARTS_AT_ONCE)
        for start in range(0, len(rounds), together):
            yield from self._context.threads(
                lambda number: self._sampler(*self._draw(self._patients(number), number)) if number else self.first,
                rounds[start : start + together],
            )

    def held_aside(self) -> tuple[Matrix, Hazards]:
        patients = self._context.rng("held aside").permutation(self._lessons.corpus.held_aside)
        inputs, labels = self._draw(np.sort(patients[: len(self._patients(0))]), "held aside")
        rows = np.flatnonzero(~labels.extra)
        return inputs[rows], Hazards.of(labels.take(rows))


def train(corpus: Corpus, timeline: FittedTimeline, checkpoint: Checkpoint, context: Context) -> Forecaster:
    fingerprint = corpus.fingerprint()
    progress = checkpoint.read(fingerprint, _Progress) or _Progress()
    with context.progress.task("Choosing what to forecast"):
        lessons = Lessons.of(corpus, context)
        parts = _Parts(lessons, timeline, context)
        inputs, truth = parts.held_aside()
    if not len(parts.first.data.labelled) or not truth.values.any():
        raise DataError("There is nothing to forecast: hardly a patient has a later record. Use --rep sda.")
    pairs = float(truth.weights.sum())
    base = truth.log_loss(np.broadcast_to(truth.base_log_odds(), truth.values.shape)) / pairs
    architecture = Architecture(_UNITS, fill_in=True, recall=True, averaging=True, device=context.torch_device())
    everyone = np.ones((1, len(parts.first.data.hazards.values)), np.bool_)
    team = Team(parts.first, everyone, architecture, context.rng("pretraining"), scale=parts.a_pass)
    steps = max(round(team.steps_an_epoch), 1)
    if progress.rounds:
        team.restore(progress.team)
        context.progress.notice(f"Resumed after {progress.rounds / parts.a_pass:.1f} passes.", about="detail")

    while not progress.finishing or progress.checked[-1] < progress.finishing[1]:
        rounds = range(progress.rounds, progress.next_stop(-(-_FEWEST_STEPS // steps)))
        stage = "Finishing" if progress.finishing else f"Pass {progress.rounds / parts.a_pass + 1:.1f}"
        loss = f", held-out loss {progress.losses[-1] / base:.1%} of the base rates'" if progress.losses else ""
        with (
            context.progress.task(stage + loss, len(rounds) * steps) as advance,
            ThreadPoolExecutor(context.jobs) as pool,
        ):
            for number, sampler in zip(rounds, parts.samplers(rounds), strict=True):
                team.feed(sampler, context.rng("pretraining", number))
                for moment in number + np.arange(steps) / steps:
                    rate = np.interp(moment, progress.finishing, (1, 0)) if progress.finishing else 1
                    team.step(pool.map if context.jobs > 1 else map, float(rate))
                    advance(1)
                progress.rounds, progress.team = number + 1, team.state()
                checkpoint.write(fingerprint, progress)
        network = Network.mean(team.networks())
        progress.checked.append(progress.rounds)
        progress.losses.append(truth.log_loss(network.margins(inputs)) / pairs)
        if progress.losses[-1] <= min(progress.losses):
            progress.best = network
        if not progress.finishing and (progress.has_levelled(base) or progress.rounds >= _MOST_PASSES * parts.a_pass):
            progress.finishing = progress.rounds, progress.rounds + max(round(_FINISHING_SHARE * progress.rounds), 1)

    passes = tuple(rounds / parts.a_pass for rounds in progress.checked)
    curve = Curve("Pretraining", "Pass", "Held-out loss", passes, tuple(progress.losses))
    return Forecaster(timeline, parts.inputs, progress.best or network, lessons.targets, lessons.horizons, curve)
