"""`run`, `compare` and `tune`: all the folds, and their results."""
