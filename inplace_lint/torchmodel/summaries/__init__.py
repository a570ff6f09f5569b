"""Summaries: what a call was seen to do, applied in place of running it again.

There are four sorts. `procedures` are tried once for the whole project, with unknown arguments (`trials`). A module's
call is learned from an earlier one in the same file (`forwards`). Modules that a loop builds alike are built once
(`constructors`). A long run does not make the same call twice (`repeats`, with `likeness` for its arguments, `outlines`
for its result and `links` for its graph). `library` keeps the first two, and `memo` is one run's use of all.

A summary keeps little. `omissions` lists every way in which a program can come to depend on the rest; the entry point
then runs again without that summary. Summaries exist so that a large model fits in a budget.
"""
