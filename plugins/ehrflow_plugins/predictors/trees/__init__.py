"""Trees: `rf`, `gbm` and `tree`."""
