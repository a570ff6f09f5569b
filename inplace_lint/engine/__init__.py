"""Run the stages over a project: parsing, worker processes and the cache.

`analysis` chooses the files, and `checker` takes each one's outcome from the cache or from a worker. In the worker,
`file_check` follows the file's schedule, and `entry_check` turns one run into drafts, which have ordinals for places. A
run asks about other files only through `recording`, so it can be reused for as long as its questions get the same
answers. `merge` then keeps one draft for each cause, and `locations` gives those their lines.
"""

from inplace_lint.engine.analysis import analyze

__all__ = ["analyze"]
