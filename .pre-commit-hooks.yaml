- id: inplace-lint
  name: inplace-lint
  description: Find in-place writes that break PyTorch autograd, and the patterns that turn a loss into NaN.
  entry: inplace-lint check --force-exclude --quiet-if-clean
  language: python
  types_or: [python, jupyter]
  # One run sees the whole project and starts its own workers.
  require_serial: true
  # Otherwise pre-commit hides the warnings of a run that passes.
  verbose: true
  minimum_pre_commit_version: "2.9.2"
