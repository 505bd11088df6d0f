"""The `ehrflow` command."""

from ehrflow.cli.app import main

__all__ = ["main"]
