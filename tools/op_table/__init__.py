"""Generate the op table and its recipes by probing the installed torch.

`catalog` says only how to call each op. `signatures` reads its parameters from torch, `probe` runs each call and
watches version counters to learn what it saves, aliases and writes, and `rows` merges the calls that behave alike
into forms. So a row cannot say what torch does not do.
"""
