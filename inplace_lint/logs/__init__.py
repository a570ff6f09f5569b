"""`--traceback`: read a pasted log, and choose the findings that can explain it.

`text`, `frames` and `failures` take the log apart, and `places` finds its frames in the project, which gives a `Scene`.
Each finding of an ordinary analysis then collects weighted clues, or is ruled out by what torch's message says. If none
is left, the analysis's own suspects are weighed in the same way.
"""
