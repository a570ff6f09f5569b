"""What each torch op saves, aliases and writes.

Almost none of it is written by hand. `tools/op_table` runs every op under torch and records a row (`schema`) and the
call that it probed (`recipes`), one line of JSON for each name. A line is decoded when it is first asked for, so a run
pays only for the ops that it meets. What probing on a CPU cannot show is in small tables that tests hold against torch:
`cuda`, `autocast`, `arithmetic`, `precision` and `spellings`.
"""
