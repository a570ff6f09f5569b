"""Wording, proposed fixes and witnesses that the IPL4 rules share."""
