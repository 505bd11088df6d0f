"""ehrflow."""
