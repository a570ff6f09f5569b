"""Measure weights and gradients where they lie. Nothing here waits for a GPU but `fetched`."""

from __future__ import annotations

from functools import lru_cache

import torch

from inplace_lint.trace.tensors import is_readable, unobserved

SAMPLED_ELEMENTS = 256
_SCATTERING_PRIME = 2_654_435_761


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a DTensor."""
    return tensor if type(tensor) is torch.Tensor else getattr(tensor, "_local_tensor", tensor)


def _values_of(tensor: torch.Tensor) -> torch.Tensor | None:
    tensor = local_part(tensor).detach()
    if tensor.is_sparse:
        tensor = tensor._values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    is_measurable = tensor.is_floating_point() and tensor.element_size() > 1
    return tensor if is_measurable and is_readable(tensor) and tensor.numel() else None


@lru_cache(maxsize=256)
def _positions(size: int, device: torch.device) -> torch.Tensor:
    """Spread over rows and columns alike, without drawing on the program's random numbers."""
    return torch.arange(SAMPLED_ELEMENTS, device=device) * _SCATTERING_PRIME % size


def sample_of(tensor: torch.Tensor) -> torch.Tensor | None:
    with unobserved():
        values = None if tensor.is_sparse else _values_of(tensor)
        return None if values is None else values.take(_positions(values.numel(), values.device))


def copy_of(scalar: torch.Tensor) -> torch.Tensor | float:
    with unobserved():
        values = _values_of(scalar)
        return 1.0 if values is None else values.clone()


def extremes_of(gradient: torch.Tensor) -> list[torch.Tensor] | None:
    """Unlike a norm, these cannot overflow in half precision."""
    with unobserved():
        values = _values_of(gradient)
        return None if values is None else list(values.aminmax())


def share_moved(before: torch.Tensor, after: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    """Of the sampled values that have a gradient. It is NaN if none has, as in the idle rows of an embedding."""
    with unobserved():
        is_pushed = gradient != 0
        return ((before != after) & is_pushed).sum() / is_pushed.sum()


def has_changed(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    with unobserved():
        return (before.to(after) != after).any()


def fetched(scalars: list[torch.Tensor]) -> list[float]:
    if not scalars:
        return []
    with unobserved():
        device = scalars[0].device
        return torch.stack([each.to(device) for each in scalars]).tolist()


def are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    with unobserved():
        return torch.equal(first, second.to(first))
