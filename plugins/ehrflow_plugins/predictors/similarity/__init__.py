"""Predictors on event vectors: `pdps`, `pdes` and `cf`."""
