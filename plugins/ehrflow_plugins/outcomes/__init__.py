"""Kinds of rule, for outcomes, cohorts and cutoffs."""
