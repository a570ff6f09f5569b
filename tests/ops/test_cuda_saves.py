"""`ops/cuda.py` against the derivatives that torch ships, and against its CUDA kernels on the meta device."""

import re
from pathlib import Path

import pytest
import torch
import torchgen
import yaml

from inplace_lint.ops import cuda, table

LAYER_WEIGHTS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
RNN = {"input": ["input"], "hx": ["hx"], "cx": ["hx"], "weight": LAYER_WEIGHTS, "result0": ["result"]}
BIASES = {"input_bias": ["bias_ih"], "hidden_bias": ["bias_hh"]}
ATTENTION = {"query": ["query"], "key": ["key"], "value": ["value"], "output": ["result"]}
# For each row, its kernel's node, and the row's names for those of the node's tensors that a program can hold.
KERNELS = [
    *((f"torch.nn.{layer}", "CudnnRnnBackward0", RNN) for layer in ("RNN", "GRU", "LSTM")),
    ("torch.nn.LSTMCell", "ThnnFusedLstmCellBackward0", {"cx": ["hx"], "result1": ["result1"], **BIASES}),
    ("torch.lstm_cell", "ThnnFusedLstmCellBackward0", {"cx": ["hx"], "result1": ["result1"]}),
    ("torch.nn.GRUCell", "ThnnFusedGruCellBackward0", {"hx": ["hx"], **BIASES}),
    ("torch.gru_cell", "ThnnFusedGruCellBackward0", {"hx": ["hx"]}),
    ("torch.nn.RMSNorm", "FusedRmsNormBackward0", {"input": ["x"], "weight": ["weight"]}),
    ("torch.rms_norm", "FusedRmsNormBackward0", {"input": ["input"], "weight": ["weight"]}),
    ("torch.nn.functional.rms_norm", "FusedRmsNormBackward0", {"input": ["input"], "weight": ["weight"]}),
    *((cuda.ATTENTION, f"ScaledDotProduct{kind}AttentionBackward0", ATTENTION) for kind in ("Flash", "Efficient")),
]
FUSED = r".*_rnn|_thnn_fused_(lstm|gru)_cell|_fused_rms_norm|.*_attention(_forward)?"
# Each of these saves no tensor of the program's that the CPU's kernel for the same op does not.
ALIKE = r".*conv.*|.*batch_norm|.*ctc_loss|cudnn_grid_sampler|cudnn_affine_grid_generator|_fused_dropout"


@pytest.mark.parametrize(("name", "node", "names"), KERNELS)
def test_a_row_saves_what_its_cuda_kernel_saves_for_every_gradient(name, node, names):
    assert all(hasattr(getattr(torch._C._functions, node), f"_saved_{saved}") for saved in names)
    expected = {slot for slots in names.values() for slot in slots}
    assert expected.issuperset(cuda.FUSED_SAVES[name])
    for form in table.row(name).forms:
        saves = cuda.saves_on_any_device(name, form)
        assert {slot: set(saves[slot]) for slot in expected} == {slot: set(form.differentiable) for slot in expected}


def test_every_differentiable_kernel_that_the_cpu_lacks_is_accounted_for():
    packaged = Path(torchgen.__file__).parent / "packaged"
    derivatives = (packaged / "autograd" / "derivatives.yaml").read_text(encoding="utf-8")
    differentiable = set(re.findall(r"^- name: ([\w.]+)\(", derivatives, re.MULTILINE))
    declared = (packaged / "ATen" / "native" / "native_functions.yaml").read_text(encoding="utf-8")
    kernels = set()
    for function in yaml.load(declared, yaml.CSafeLoader):
        name = function["func"].partition("(")[0]
        devices = set(re.findall(r"\w+", " ".join(function.get("dispatch", ()))))
        if name in differentiable and "CUDA" in devices and devices.isdisjoint({"CPU", "CompositeExplicitAutograd"}):
            kernels.add(name.partition(".")[0].removesuffix("_backward"))
    assert "_cudnn_rnn" in kernels
    assert [name for name in kernels if not re.fullmatch(f"{FUSED}|{ALIKE}", name)] == []
    assert {name for name, _, _ in KERNELS} == set(cuda.FUSED_SAVES)


def on_meta(*shape):
    return torch.rand(*shape, device="meta", requires_grad=True).clone()


def lstm_cell():
    gates, bias = on_meta(2, 16), on_meta(16)
    hidden, cell, _ = torch.ops.aten._thnn_fused_lstm_cell(gates, gates, on_meta(2, 4), bias, bias)
    return hidden, cell


def batch_first_gru():
    x, weights = on_meta(2, 3, 4), [on_meta(12, 4), on_meta(12, 4), on_meta(12), on_meta(12)]
    options = (3, 4, 0, 1, True, 0.0, True, False, [], None)
    return torch.ops.aten._cudnn_rnn(x, weights, 4, None, on_meta(1, 2, 4), None, *options)[0], x


def attention_with_dropout():
    x = on_meta(1, 1, 4, 8)
    output = torch.ops.aten._scaled_dot_product_efficient_attention(x, x, x, None, True, 0.1)[0]
    return output, output


@pytest.mark.parametrize("kernel", [lstm_cell, batch_first_gru, attention_with_dropout])
def test_a_write_breaks_the_backward_of_the_cuda_kernel(kernel):
    output, saved = kernel()
    loss = output.sum()
    saved.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
