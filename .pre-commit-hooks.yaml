- id: inplace-lint
  name: inplace-lint
  description: Find in-place writes that break PyTorch autograd, and the patterns that turn a loss into NaN.
  entry: inplace-lint check --force-exclude
  language: python
  types_or: [python, jupyter]
  # One run sees the whole project and starts its own workers.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
