"""The pluggy hooks, in entry-point group `ehrflow`. Each returns its plugins by name."""

from collections.abc import Callable

import pluggy

hookspec = pluggy.HookspecMarker("ehrflow")
hookimpl = pluggy.HookimplMarker("ehrflow")


@hookspec
def ehrflow_sources() -> dict[str, type]:
    """Classes that follow `EventSource`."""
    return {}


@hookspec
def ehrflow_representers() -> dict[str, type]:
    """Classes that follow `Representer`."""
    return {}


@hookspec
def ehrflow_predictors() -> dict[str, type]:
    """Classes that follow `Predictor`."""
    return {}


@hookspec
def ehrflow_evaluators() -> dict[str, type]:
    """Classes that follow `Evaluator`."""
    return {}


@hookspec
def ehrflow_outcomes() -> dict[str, type]:
    """Classes that follow `Outcome`, by the word that begins their rules."""
    return {}


@hookspec
def ehrflow_commands() -> dict[str, Callable[..., str]]:
    """Extra commands: typer functions that return the line to print.

    One with a keyword-only `context` parameter gets the `Context` made from --seed, --jobs and the like.
    """
    return {}
