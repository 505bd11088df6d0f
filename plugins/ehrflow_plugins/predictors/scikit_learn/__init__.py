"""Any scikit-learn classifier as a predictor."""

import threading
import tomllib
from contextlib import nullcontext, suppress
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen

from ehrflow_core import Context, Features, Form, Labels, Matrix, OptionError, hookimpl, option
from ehrflow_plugins.convergence import stopping_early
from ehrflow_plugins.predictors.labels import class_totals
from ehrflow_plugins.predictors.scikit_learn.fitted import FittedSklearn, in_form, stored, unsaveable
from ehrflow_plugins.predictors.scikit_learn.notation import from_text, text_of

_MOST_DENSE_VALUES = 250_000_000
_FEW_CASES = 20  # With fewer in a class, a classifier's own folds or covariances may be impossible.
_SHARED_GENERATOR = threading.Lock()  # libsvm and liblinear each keep one random generator for the whole process.


class _Described(str):
    """An estimator's text, which is what study files and results hold, with the object that it describes."""

    estimator: Any


def _described(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = _Described(text_of(value))
    text.estimator = value
    return text


@frozen(kw_only=True)
class Sklearn:
    """Any scikit-learn classifier, fitted once for each disease.

    In Python, `pred=LogisticRegression()` selects it.
    """

    needs: ClassVar[Form] = Form.MATRIX
    gives_way: ClassVar[bool] = True  # Packages made from the example plugin may use this name.
    card_note: ClassVar[str] = (
        "Some scikit-learn classifiers, such as SVC and nearest neighbours, keep training cases' features. "
        "Open this model only from a source that you trust, with the version of scikit-learn that wrote it."
    )

    estimator: Any = field(
        default="ExtraTreesClassifier",
        converter=_described,
        metadata={"help": "A scikit-learn class with its parameters, such as 'RandomForestClassifier(max_depth=6)'."},
    )
    classifier: str | None = option(None, "The name of a class, in place of estimator.")
    settings: str = option("", 'Further parameters as TOML values, such as: max_depth=4, criterion="entropy".')
    _template: Any = field(init=False, repr=False, eq=False)

    @_template.default
    def _checked_estimator(self) -> Any:
        from sklearn.base import clone, is_classifier

        flag, given = ("classifier", self.classifier) if self.classifier else ("estimator", self.estimator)
        try:
            estimator = clone(given.estimator if isinstance(given, _Described) else from_text(given))
            if not is_classifier(estimator):
                raise ValueError("it is not a classifier")
            flag, given = "settings", self.settings
            settings = tomllib.loads(f"given = {{{given}}}")["given"]
            if any(name.endswith("memory") for name in settings):
                raise ValueError("`memory` would keep patients' features on disk")
            return estimator.set_params(**settings)
        except (ValueError, TypeError, AttributeError) as error:
            raise OptionError(f"--sklearn.{flag} {given} cannot be used: {str(error).rstrip('.')}.") from None

    def check_saving(self) -> None:
        """Refuse a classifier that could not be saved, going by a fit to a few random rows where it can make one."""
        from sklearn.base import clone

        try:
            from_text(self.classifier or self.estimator)
        except ValueError as error:
            raise unsaveable(str(error)) from None
        model = clone(self._template)
        with suppress(ValueError, IndexError), stopping_early(), _turn_of(model):
            model.fit(np.random.default_rng(0).random((60, 12), np.float32), np.arange(60) % 2)
        stored([model])

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedSklearn:
        from sklearn.utils import get_tags

        sparse = get_tags(self._template).input_tags.sparse
        rows, columns = features.matrix.shape
        if not sparse and not isinstance(features.matrix, np.ndarray) and rows * columns > _MOST_DENSE_VALUES:
            raise OptionError(
                f"{type(self._template).__name__} needs a dense matrix, and {rows:,} x {columns:,} is too large. "
                "Put pca or sda in front of it, or choose a classifier that takes a sparse one."
            )
        matrix = in_form(features.matrix, sparse=sparse)
        diseases = [(column, context.draw_seed("sklearn", name)) for column, name in enumerate(labels.diseases)]
        with stopping_early():
            models = context.map("Fitting classifiers", _fit_disease, diseases, self._template, matrix, labels)
        if any(model is None for model in models):
            context.progress.notice(
                "Diseases with too few cases for the classifier get one risk for all patients.", about="model"
            )
        if any(map(_stopped_at_limit, models)):
            context.progress.notice(
                "The classifier reached max_iter before it converged. Raise max_iter.", about="model"
            )
        positives, negatives = class_totals(labels)
        return FittedSklearn(models, np.log((positives + 0.5) / (negatives + 0.5)), log_odds=True, sparse=sparse)


def _fit_disease(template: Any, matrix: Matrix, labels: Labels, disease: tuple[int, int]) -> Any:
    from sklearn.base import clone

    column, seed = disease
    rows = np.flatnonzero(labels.eligible[:, column])
    values = labels.values[rows, column].astype(np.int64)
    smaller_class = np.bincount(values, minlength=2).min()
    if not smaller_class or not matrix.shape[1]:
        return None
    model = clone(template)
    for name, value in model.get_params().items():
        if name.endswith("random_state") and value is None:
            model.set_params(**{name: seed})
        elif name.endswith("n_jobs") and value is not None:
            model.set_params(**{name: 1})  # The diseases and folds already share the cores.
    keyword = _weight_keyword(model)
    weights = {keyword: labels.weights[rows, column]} if keyword and labels.weights is not None else {}
    try:
        with _turn_of(model):
            model.fit(matrix[rows], values, **weights)
    except (ValueError, TypeError, np.linalg.LinAlgError) as error:
        if smaller_class < _FEW_CASES and type(error).__name__ != "InvalidParameterError":
            return None
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise OptionError(f"{type(model).__name__} failed: {cause}. Change --sklearn.estimator or --rep.") from error
    if not (hasattr(model, "decision_function") or hasattr(model, "predict_proba")):
        raise OptionError(
            f"{type(model).__name__} gives no scores. Choose one with decision_function or predict_proba."
        )
    return model


def _weight_keyword(model: Any) -> str | None:
    """How `fit` takes weights. A classifier that takes none still ends with risks that are calibrated with them."""
    from sklearn.utils.validation import has_fit_parameter

    if steps := getattr(model, "steps", None):
        name, last = steps[-1]
        return (keyword := _weight_keyword(last)) and f"{name}__{keyword}"
    if hasattr(model, "refit") and hasattr(model, "estimator"):  # a search
        return _weight_keyword(model.estimator)
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


def _parts(model: Any) -> list[Any]:
    """The estimator, and the parameters of all that it holds."""
    return [model, *model.get_params().values()]


def _turn_of(model: Any) -> Any:
    shares = any(
        type(part).__module__.startswith("sklearn.svm") or "liblinear" in str(getattr(part, "solver", ""))
        for part in _parts(model)
    )
    return _SHARED_GENERATOR if shares else nullcontext()


def _stopped_at_limit(model: Any) -> bool:
    """Boosting is left out: its `max_iter` is the number of trees."""
    return model is not None and any(
        hasattr(part, "n_iter_") and 0 < (getattr(part, "max_iter", 0) or 0) <= np.max(part.n_iter_)
        for part in _parts(model)
        if not type(part).__module__.startswith("sklearn.ensemble")
    )


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"sklearn": Sklearn}
