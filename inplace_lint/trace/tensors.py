"""Look at tensors without disturbing the program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

LARGEST_INSPECTED = 1 << 24  # elements
_WORDS_IN_A_ROW = 1021  # a prime, so that the rows of a matrix do not line up with these

_functorch = torch._C._functorch


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        return storage_of(_functorch.get_unwrapped(tensor)) if _functorch.is_functorch_wrapped_tensor(tensor) else None


def with_unwrapped(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Each transform of `torch.func` wraps a tensor once more. The version and the node may be on any layer."""
    if not torch._C._are_functorch_transforms_active():
        return tensors
    layers = list(tensors)
    for tensor in tensors:
        while _functorch.is_functorch_wrapped_tensor(tensor):
            layers.append(tensor := _functorch.get_unwrapped(tensor))
    return layers


def tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], (int, float)):
            found += [each for each in value if isinstance(each, torch.Tensor)]
    return found


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def is_parameter(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.nn.Parameter or isinstance(whole_of(tensor), torch.nn.Parameter)


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether the tensor's values can be looked at without disturbing anything."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_quantized:
        return False
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python) or torch._C._get_tracing_state():
        return False
    storage = storage_of(tensor)
    return storage is not None and storage.nbytes() > 0 and not torch._C._are_functorch_transforms_active()


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide the tracer's own ops from autograd, and from the program's modes and tensor subclasses."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def digest_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """Checksums of the whole storage, by rows and by columns, or None if that would cost too much."""
    if not is_readable(tensor) or tensor.untyped_storage().nbytes() > LARGEST_INSPECTED:
        return None
    with unobserved():
        content = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
        whole = len(content) - len(content) % (4 * _WORDS_IN_A_ROW)
        rows = content[:whole].view(torch.int32).view(-1, _WORDS_IN_A_ROW)
        return torch.cat([rows.sum(0, dtype=torch.int32), rows.sum(1, dtype=torch.int32), content[whole:]])
