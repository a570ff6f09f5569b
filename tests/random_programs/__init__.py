"""Random model and trainer programs, and a comparison of the linter's verdict on them with torch's."""
