"""Run the stages over a project: parsing, worker processes and the cache."""

from inplace_lint.engine.analysis import analyze

__all__ = ["analyze"]
