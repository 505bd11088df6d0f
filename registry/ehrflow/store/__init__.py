"""What ehrflow keeps on disk: models, and the finished folds of a stopped study. JSON and arrays, never pickle."""
