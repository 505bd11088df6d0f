"""Predictors: from features to a score for every disease."""
