"""Generates the op table and its recipes by probing the installed torch."""
