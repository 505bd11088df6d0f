"""Drafting a mapping file from the names and contents of an extract: the `init` command."""
