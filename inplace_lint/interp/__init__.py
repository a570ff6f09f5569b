"""The part of the interpreter that knows Python.

It runs the IR with real arguments, and inlines calls. What the source does not show is an `Unknown`, which keeps its
identity. A test on one runs both sides, each under a guard, and leaves a `Choice` where they differ. So a run never
branches or backtracks, and all its paths share one tape.

`machine` holds the state of a run and `values` its data. `statements`, `expressions`, `calls` and `loops` do the work,
and `leaving` decides when to give up on a call. Torch is reached only through `host`.
"""
