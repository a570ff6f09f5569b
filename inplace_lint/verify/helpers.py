"""The functions that a script may define for itself. It gets those that it calls."""

from __future__ import annotations

HELPERS = {
    "total": """
def total(x):
    return x.sum().real
""",
    "weighted_sum": """
def weighted_sum(x):
    # A plain sum would give softmax and the norm layers a gradient of zero, right or wrong.
    return (x * torch.rand_like(x)).sum().real
""",
    "observed": """
leaves = []  # the tensors whose gradients a replay returns

def observed(leaf):
    leaves.append(leaf)
    return leaf
""",
    "like": """
def like(x):
    return torch.rand_like(x) if x.is_floating_point() else torch.ones_like(x)
""",
    "require_same": """
def require_same(result, argument):
    assert result is argument, "the analysis took this call to return its argument"
""",
    "tie": """
def tie(layer, name, tensor):
    owner, _, name = name.rpartition(".")
    delattr(layer.get_submodule(owner), name)
    setattr(layer.get_submodule(owner), name, tensor)
""",
    "step": """
def step(optimizer, weights, **options):
    gradients = [weight.grad for weight in weights]
    for weight in weights:
        ones = torch.ones_like(weight)
        weight.grad = ones.to_sparse() if optimizer is torch.optim.SparseAdam else ones
    optimizer(weights, **options).step(lambda: 1.0)
    for weight, gradient in zip(weights, gradients):
        weight.grad = gradient
""",
    "load_state": """
def load_state(x):
    module = torch.nn.Module()
    module.register_buffer("state", x)
    module.load_state_dict({"state": torch.ones_like(x)})
""",
    "set_data": """
def set_data(x):
    x.data = torch.ones_like(x)
""",
    "hooked": """
def hooked(x):
    module = torch.nn.Identity()
    module.register_full_backward_hook(lambda module, grad_input, grad_output: None)
    return module(x)
""",
    "viewed_in_function": """
def viewed_in_function(x):
    class ReturnsView(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, grad: grad)
    return ReturnsView.apply(x)
""",
    "saving_function": """
def saving_function(x, saved):
    class Saves(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, saved):
            result = x + 1
            ctx.save_for_backward(result if saved is None else saved)
            return result
        backward = staticmethod(lambda ctx, grad: (grad * ctx.saved_tensors[0].sum(), None))
    return Saves.apply(x, saved)
""",
    "writing_function": """
def writing_function(write, phase, x):
    def copy_and_write(tensor, now):
        copy = tensor.clone()
        if now == phase:
            write(tensor)
        return copy
    class Writes(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: copy_and_write(x, "forward"))
        backward = staticmethod(lambda ctx, grad: copy_and_write(grad, "backward"))
    return Writes.apply(x)
""",
    "checkpointed": """
def checkpointed(segment):
    from torch.utils.checkpoint import checkpoint
    return checkpoint(segment, None, use_reentrant=False)
""",
    "checkpointed_sin": """
def checkpointed_sin(x, other, use_reentrant):
    from torch.utils.checkpoint import checkpoint
    return checkpoint(lambda x, other: x.sin(), x, other, use_reentrant=use_reentrant)
""",
}
