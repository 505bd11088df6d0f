"""Deep Patient's baselines: `pca`, `ica`, `kmeans` and `gmm`."""
