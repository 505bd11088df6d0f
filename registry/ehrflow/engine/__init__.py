"""Loading records, and fitting and applying one pipeline in one fold."""
