"""A pipeline fitted on all patients: saving it, and putting it to work."""
