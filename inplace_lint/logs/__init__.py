"""`--traceback`: read a pasted log, and choose the findings that can explain it."""
