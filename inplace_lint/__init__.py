"""A static analyzer for PyTorch autograd hazards."""
