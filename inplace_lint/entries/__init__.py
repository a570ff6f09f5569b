"""Which entry points a file has, and how each one runs.

`candidates` lists the script, the classes and the functions. `reasons` keeps those that can show something about a
suspect, and `schedule` orders them. `run` gives each a new machine, in which `enter` builds its owner and calls it with
made-up `arguments`. The `ledger` collects what the runs have shown of each suspect, so that one which none has judged
gets a run of its own, or is reported as open.
"""
