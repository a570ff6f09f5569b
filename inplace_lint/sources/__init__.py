"""Find the files to check and read them as text."""
