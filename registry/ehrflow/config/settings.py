"""Everything that a command can be told, from flags, keyword arguments or a study file."""

import datetime as dt
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from ehrflow.config.discovery import catalogue
from ehrflow.config.options import configure, find_option, members, options_of, read_share, resolved, spelling
from ehrflow_core import Device, Grouping, OptionError, option
from ehrflow_core.questions import with_lists_read

DATA = ("source", "data", "code-map", "keep-drug-spellings")
QUESTION = ("outcome", "cohort", "at", "horizons", "cases")
STUDY = ("eval", "grouping", "top", "targets", "include-repeats", "test-from", "test-by", "threshold", "subgroups")
_RULES = ("outcome", "cohort", "at")
SEARCH = ("search", "trials", "inner-folds")
# Flags that are given replace their rivals in the study file.
_RIVALS = (
    (("rep", "pred"), ("pipelines",)),
    (("top",), ("targets",)),
    (("outcome",), ("top", "targets")),
    (("at",), ("cases",)),
)
_ESTIMATORS = "sklearn"  # the predictor that takes a scikit-learn classifier
# These change how long a run takes and not its result, so a written study file leaves them out.
MACHINE = ("jobs", "scheduler")


@frozen(eq=False, kw_only=True)
class Settings:
    """The top level of a study file. Each plugin's options form a table under its name."""

    source: str | None = option(None, "How the data is laid out: mimic, warehouse, meds, omop, fhir or a plugin's.")
    data: str | None = option(None, "A folder, file or database URL. Without it, a synthetic hospital is simulated.")
    code_map: Path | None = option(None, "A table of local codes and the standard codes that they stand for.")
    keep_drug_spellings: bool = option(False, "Keep each spelling, dose and form of a drug as its own descriptor.")
    rep: str | None = option(None, "The representer. `a,b` feeds a into b; `a+b` joins their columns.")
    pred: str | None = option(None, "The predictor. Without --rep and --pred, the most accurate pipeline runs.")
    pipelines: tuple[str, ...] = option((), "A representer and a predictor, such as counts/lr. Give it once for each.")
    outcome: tuple[str, ...] = option(
        (), "What to predict: hf=dx:I50,428, death, admission, drug:insulin*, lab:creatinine>=2. It may repeat."
    )
    cohort: tuple[str, ...] = option((), "Who: age>=50, sex=F, dx:E11,250, not drug:insulin* within 1y. All must hold.")
    at: str | None = option(
        None, "From when: discharge (the default), visit, admission+48h, yearly, a date, first RULE."
    )
    horizons: tuple[str, ...] = option((), "How far ahead: 30d, 1y, several of them, or stay.")
    cases: Path | None = option(None, "Your own patient_id and cutoff, with an optional split and 0/1 outcomes.")
    test_from: dt.date | None = option(None, "Test on the cutoffs from this day, and learn nothing known after it.")
    test_by: str | None = option(None, "Hold out each value of this column, such as a site, in turn.")
    eval: str | None = option(None, "The study design. Unset: the one that suits the question.")
    grouping: Grouping = option("ccs", "How diagnosis codes become diseases.")
    top: int = option(80, "Predict this many of the commonest diseases.", minimum=1, maximum=5000)
    targets: tuple[str, ...] = option((), "Predict these diseases instead, by code or name.")
    include_repeats: bool = option(False, "Also score diseases that the patient already has.")
    threshold: tuple[str, ...] = option((), "Also report what acting at these risks would do, such as 5%,20%.")
    covariates: tuple[str, ...] = option((), "Columns of patients or encounters to add to the features.")
    subgroups: tuple[str, ...] = option((), "Columns to give results by, beside sex, age and race.")
    search: tuple[str, ...] = option((), "An option's values, as pdps.decay=0,5,10 or a range, pdps.decay=0..20.")
    trials: int | None = option(None, "Let Optuna choose this many trials instead of a grid.", minimum=1)
    inner_folds: int = option(
        3, "Folds within the training patients, on which trials are judged.", minimum=2, maximum=20
    )
    seed: int = option(0, "One seed gives one result, whatever --jobs is.", minimum=0, maximum=2**32 - 1)
    jobs: int | None = option(None, "Cores to use. Unset: all.", minimum=1, maximum=4096)
    device: Device = option("auto", "Where torch models train. auto means the CPU.")
    scheduler: str | None = option(None, "The address of a Dask scheduler, to spread the work over its cluster.")
    options: Mapping[str, Mapping[str, Any]] = field(factory=dict, metadata={"option": False})  # by plugin
    case_frame: Any = field(default=None, metadata={"option": False})  # what Python gave in place of a file
    given: frozenset[str] = field(default=frozenset(), metadata={"option": False})  # what the user set

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Settings:
        """`values` override the study file `config`. A plugin's options come as "sda.layers", or under "sda"."""
        values = {name: value for name, value in values.items() if value is not None}
        flat = _read_study_file(Path(values.pop("config"))) if "config" in values else {}
        frame = values.pop("cases") if hasattr(values.get("cases"), "columns") else None
        if hasattr(values.get("pred"), "get_params"):
            values |= {"pred": _ESTIMATORS, f"{_ESTIMATORS}.estimator": values["pred"]}
        values = _with_lists(_flatten(values.pop("options", {})) | _flatten(values), Path())
        for rivals in _RIVALS:
            for winners, losers in (rivals, rivals[::-1]):
                if any(name in values for name in winners):
                    flat = {name: value for name, value in flat.items() if name not in losers}
        flat |= values
        options: dict[str, dict[str, Any]] = {}
        for key in [key for key in flat if "." in key]:
            plugin, _, name = key.partition(".")
            options.setdefault(plugin, {})[name] = flat.pop(key)
        settings: Settings = evolve(
            configure(cls, flat, "--"), options=options, case_frame=frame, given=frozenset(flat)
        )
        settings.thresholds()
        for plugin in options:
            settings.plugin(plugin)
        for role, chosen in (("source", settings.source), ("evaluator", settings.eval)):
            if chosen is not None:
                settings.plugin(chosen, role)
        return settings

    def thresholds(self) -> list[float]:
        return sorted({read_share(text, "--threshold") for text in self.threshold}, reverse=True)

    def plugin(self, name: str, role: str | None = None, overrides: Mapping[str, Any] | None = None) -> Any:
        """The named plugin with its options set."""
        values = {**self.options.get(name, {}), **_flatten(overrides or {})}
        return configure(catalogue().find(name, role).target, values, f"--{name}.")

    def but(self, options: Mapping[str, Any] | None = None, **settings: Any) -> Settings:
        """With these settings changed, and these options, named like "sda.layers"."""
        merged = {plugin: dict(values) for plugin, values in self.options.items()}
        for key, value in (options or {}).items():
            plugin, _, name = key.partition(".")
            merged.setdefault(plugin, {})[name] = value
        return evolve(self, options=merged, **settings)

    def study_file(self, plugins: Iterable[str]) -> dict[str, Any]:
        """Every setting, and every option of these plugins, without any password."""
        from ehrflow_core.tables import redact

        left_out = MACHINE if self.search else (*MACHINE, *SEARCH)
        content = {name: value for name, value in resolved(self).items() if name not in left_out}
        if data := self.data:
            content["data"] = str(Path(data).absolute()) if _is_path(data) else redact(data)
        if self.outcome and "top" not in self.given:
            del content["top"]  # Given, it would add the commonest diseases to the outcomes.
        content = {name: value for name, value in content.items() if value not in ("none", [])}
        return content | {name: resolved(self.plugin(name)) for name in plugins}


def _is_path(location: str) -> bool:
    return "://" not in location and ("=" not in location or Path(location).exists())


def _flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        if key == "horizon" and not isinstance(value, Mapping):  # As a table, it holds that evaluator's options.
            key = "horizons"
        if key == "outcome" and isinstance(value, Mapping):
            value = [f"{name}={rule}" for name, rule in value.items()]
        if key in ("horizons", "threshold") and isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if key in ("pipelines", "search", "outcome", "cohort") and isinstance(
            value, str
        ):  # Their commas are their own.
            value = [value]
        entries = (
            {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, Mapping) else {key: value}
        )
        for name, item in entries.items():
            plugin, dot, rest = name.partition(".")
            installed = dot and plugin in catalogue().plugins  # Its name may have an underscore of its own.
            flat[(plugin if installed else spelling(plugin)) + dot + spelling(rest)] = item
    return flat


def _with_lists(flat: dict[str, Any], folder: Path) -> dict[str, Any]:
    def read(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(read, value))
        return with_lists_read(value, folder) if isinstance(value, str) else value

    return flat | {name: read(flat[name]) for name in _RULES if name in flat}


def _shallow(value: Any, levels: int = 20) -> Any:
    """The value, unless it is nested so deeply that even showing it in an error could fail."""
    if not levels:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _shallow(item, levels - 1)
    return value


def _read_study_file(path: Path) -> dict[str, Any]:
    """Its relative paths are taken from its own folder."""
    try:
        content = _flatten(_shallow(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
    except RecursionError:
        raise OptionError(f"The study file {path} is nested too deeply to be one. Check --config.") from None
    except OSError as error:
        raise OptionError(f"Cannot read the study file {path}: {error.strerror}. Check --config.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise OptionError(f"The study file {path} is not UTF-8 TOML: {error}. Mend it and run again.") from None
    if not content:
        raise OptionError(f"The study file {path} holds no setting. Check --config.")

    for key, value in content.items():
        plugin, _, name = key.rpartition(".")
        owner = catalogue().find(plugin).target if plugin else Settings
        found = find_option(owner, name, f"in {path}: {plugin}." if plugin else f"in {path}: ")
        names_path = Path in members(found.type) or (key == "data" and _is_path(str(value)))
        if names_path and isinstance(value, str) and value != "none":
            content[key] = str(path.parent / Path(value).expanduser())
    return _with_lists(content, path.parent)


SETTINGS = options_of(Settings)
