"""The rules: short queries over a tape, which see nothing of the interpreter.

Each file in `checks` is one rule with its own page of the manual, and `catalog` finds them. A rule yields a `Hazard`:
the words for the user, and the events that prove them. What several rules ask is answered once for each tape: `writes`
sorts the writes that autograd rejects, `non_finite` finds singular points, and `lost` follows each weight's gradient.

There is one type for what to do about a hazard, `Remedy`. A rule whose edit is plain from the finding makes it here,
with `editing`. Those that need the whole function or file are left to `fix`, and the rule's own help is the fallback.
"""
