"""What CUDA's kernels save beyond the table, which is probed on a CPU. Tests hold this against torch's derivatives."""

from __future__ import annotations

from inplace_lint.ops.schema import RESULT, Form

ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
_CUDNN_RNN = ("input", "hx", "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0", RESULT)
_NEW_CELL_STATE = f"{RESULT}1"

# Each of these is one fused kernel on CUDA, and so saves all of these tensors whichever argument needs a gradient.
FUSED_SAVES = {
    "torch.nn.RNN": _CUDNN_RNN,
    "torch.nn.GRU": _CUDNN_RNN,
    "torch.nn.LSTM": _CUDNN_RNN,
    "torch.nn.LSTMCell": ("bias_ih", "bias_hh", _NEW_CELL_STATE),
    "torch.lstm_cell": (_NEW_CELL_STATE,),
    "torch.nn.GRUCell": ("hx", "bias_ih", "bias_hh"),
    "torch.gru_cell": ("hx",),
    "torch.nn.RMSNorm": ("x", "weight"),
    "torch.nn.functional.rms_norm": ("input", "weight"),
    "torch.rms_norm": ("input", "weight"),
    ATTENTION: ("query", "key", "value", RESULT),
}


def saves_on_any_device(name: str, form: Form) -> dict[str, tuple[str, ...]]:
    """Like `form.saves`: what the row `name` may save, and for whose gradient."""
    if name not in FUSED_SAVES:
        return form.saves
    return form.saves | dict.fromkeys(FUSED_SAVES[name], form.differentiable)
