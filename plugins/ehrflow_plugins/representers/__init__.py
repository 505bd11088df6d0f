"""Representers: from what was known about a patient to a row of features."""
