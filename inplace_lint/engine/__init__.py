"""Run the stages over a project: parsing, worker processes and the cache."""
