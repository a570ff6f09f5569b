"""What the IPL4 rules share.

`numerics` finds the ops that can be singular, and an input at which they are. A `Case` is one such op at one such
input: it knows whether a value or only a gradient is spoilt, and words the hazard. `slices` cuts out the arithmetic
between the two for a replay, and `cures` has the stable forms as edits.
"""
