"""Sources: readers that turn a data set into `Records`."""
