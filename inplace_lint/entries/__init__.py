"""Which entry points a file has, and how each one runs."""
