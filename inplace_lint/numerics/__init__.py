"""The values that the ops on a tape can take.

The tape has no values, so the rules about NaN start from a `sink`, an op such as `log`, and `lifting` reads the
arithmetic behind its argument back as a term. `ranges` bounds a term with intervals, which can prove a sink safe.
`reaching` looks for inputs that take it to the edge of its domain, which shows a hazard. `protection` finds the tests
and repairs that an author puts around one.
"""
