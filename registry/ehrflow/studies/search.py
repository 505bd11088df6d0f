"""What `tune` searches over: `--search` values and ranges, as a grid or through Optuna."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from attrs import frozen

from ehrflow.config.discovery import catalogue
from ehrflow.config.options import find_option, members, plain, spelling
from ehrflow.config.pipelines import Pipeline, pipelines_of
from ehrflow.config.settings import Settings
from ehrflow_core import OptionError

type Trial = dict[str, Any]  # values by option, such as "pdps.decay"
_LARGEST_GRID = 1000
_DEFAULT_TRIALS = 20
# A range this wide is searched on a log scale.
_LOG_RATIO = 50


@frozen
class Dimension:
    option: str
    values: tuple[Any, ...]  # the choices, or the two ends of a range
    is_range: bool

    def ask(self, trial: Any) -> Any:
        """The value that an Optuna trial takes."""
        if not self.is_range:
            return self.values[trial.suggest_categorical(self.option, range(len(self.values)))]
        low, high = self.values
        suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        return suggest(self.option, low, high, log=low > 0 and high >= _LOG_RATIO * low)


@frozen(eq=False)
class Search:
    settings: Settings
    dimensions: tuple[Dimension, ...]

    @classmethod
    def of(cls, settings: Settings) -> Search:
        """Every value is tried on its plugin now, so that a wrong one is refused before any data is read."""
        pipeline, *others = pipelines_of(settings)
        if others:
            raise OptionError("tune takes one pipeline. Name it with --rep and --pred.")
        if not settings.search:
            raise OptionError("tune needs something to search, such as --search pdps.decay=0,5,10.")
        settings = settings.but(rep=pipeline.rep, pred=pipeline.pred, pipelines=())
        search = cls(settings, tuple(_dimension(text, pipeline) for text in settings.search))
        if len({dimension.option for dimension in search.dimensions}) < len(search.dimensions):
            raise OptionError("--search names one option twice. List all its values in one --search.")
        for dimension in search.dimensions:
            keys = {search.pipeline({dimension.option: value}).predictor.key for value in dimension.values}
            if len(keys) == 1 < len(dimension.values):
                raise OptionError(f"--search {dimension.option} changes nothing: {pipeline.name} sets it. Set it once.")
        if search.trials:
            _optuna()
        elif (size := math.prod(len(dimension.values) for dimension in search.dimensions)) > _LARGEST_GRID:
            raise OptionError(f"The grid has {size:,} trials, and the limit is {_LARGEST_GRID:,}. Add --trials N.")
        return search

    @property
    def trials(self) -> int | None:
        """How many trials Optuna chooses, or None for a grid."""
        ranged = any(dimension.is_range for dimension in self.dimensions)
        return self.settings.trials or (_DEFAULT_TRIALS if ranged else None)

    def pipeline(self, trial: Trial) -> Pipeline:
        return pipelines_of(self.settings.but(trial))[0]

    def explore(self, judge: Callable[[list[Trial]], list[float]], seed: int) -> list[tuple[Trial, float]]:
        """Each trial with its score. `judge` gets as many trials at once as can be known."""
        if not self.trials:
            names = [dimension.option for dimension in self.dimensions]
            combinations = itertools.product(*(dimension.values for dimension in self.dimensions))
            grid = [dict(zip(names, values, strict=True)) for values in combinations]
            return list(zip(grid, judge(grid), strict=True))
        optuna = _optuna()
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(self.trials // 3, 1)))
        study, tried = optuna.create_study(direction="maximize", sampler=sampler), list[tuple[Trial, float]]()
        for _ in range(self.trials):
            asked = study.ask()
            trial = {dimension.option: dimension.ask(asked) for dimension in self.dimensions}
            score = next((score for earlier, score in tried if earlier == trial), None)
            if score is None:
                tried.append((trial, score := judge([trial])[0]))
            study.tell(asked, 0.0 if math.isnan(score) else score)
        return tried


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise OptionError("--trials and ranges need Optuna. Install ehrflow with its `tune` extra.") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def _dimension(text: str, pipeline: Pipeline) -> Dimension:
    key, _, listed = text.partition("=")
    plugin, _, name = key.strip().removeprefix("--").partition(".")
    if not (name and listed.strip(", ")):
        raise OptionError(f"--search {text} must look like pdps.decay=0,5,10 or pdps.decay=0..20.")
    used = [step.name for step in pipeline.predictor.walk()]
    if plugin not in used:
        raise OptionError(f"--search {text}: {plugin} is not a step of this pipeline, which has {', '.join(used)}.")
    option, key = find_option(catalogue().find(plugin).target, name, f"--{plugin}."), f"{plugin}.{spelling(name)}"
    is_range = ".." in listed and bool({int, float} & set(members(option.type)))
    parts = listed.split("..") if is_range else listed.split(",")
    values = tuple(dict.fromkeys(plain(option.read(part.strip(), f"--search {key}")) for part in parts))
    if is_range and not (
        len(values) == 2 and all(isinstance(v, int | float) for v in values) and values[0] < values[1]
    ):
        raise OptionError(f"--search {text}: a range is two numbers, the lower first, such as 0..20.")
    return Dimension(key, values, is_range)
