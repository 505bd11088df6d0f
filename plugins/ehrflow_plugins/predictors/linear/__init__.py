"""Linear models: `lr` and `svm`."""
