"""Evaluators: study designs, and the scoring of their results."""
