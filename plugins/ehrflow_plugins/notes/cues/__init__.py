"""The phrases that decide the status of a mention, a file for each question."""
