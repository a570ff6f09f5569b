"""Parse source with libcst and lower it to a small IR.

The `ir` has no layout, comments or positions, so an edit to those changes nothing that a result depends on. A node is
known by its ordinal, and `positions` finds its line only if it is in a finding. The `_scan` modules answer from the
text alone what a hook must know of every file, since parsing them all would cost more than the check.
"""
