"""Clips and clearings that go through a library. The library itself shows that their order matters."""

import pytest
import torch

import inplace_lint

HEAD = """
import torch
torch.manual_seed(0)
net, batches = torch.nn.Linear(4, 4), torch.rand(4, 2, 4)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
"""
ACCELERATE = """
import accelerate
accelerator = accelerate.Accelerator(gradient_accumulation_steps=2, cpu=True)
net, optimizer = accelerator.prepare(net, optimizer)
for batch in batches:
    with accelerator.accumulate(net):
        {}
"""
FABRIC = """
import lightning
fabric = lightning.Fabric(accelerator="cpu", devices=1)
net, optimizer = fabric.setup(net, optimizer)
for batch in batches:
    {}
"""
LIGHTNING = """
import lightning
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.automatic_optimization = net, False
    def configure_optimizers(self):
        return optimizer
    def training_step(self, batch, index):
        optimizer = self.optimizers()
        {}
trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", barebones=True)
trainer.fit(Task(), torch.utils.data.DataLoader(batches))
"""
CALLS = {
    "accelerate": (ACCELERATE, "accelerator.backward", "accelerator.clip_grad_value_(net.parameters(), 0.1)"),
    "fabric": (FABRIC, "fabric.backward", "fabric.clip_gradients(net, optimizer, max_norm=0.1)"),
    "lightning": (LIGHTNING, "self.manual_backward", "self.clip_gradients(optimizer, gradient_clip_val=0.1)"),
}


def program(library, order):
    frame, backward, clip = CALLS[library]
    lines = {"backward": f"{backward}(net(batch).square().sum())", "clip": clip}
    return HEAD + frame.format("; ".join(lines.get(it, f"optimizer.{it}()") for it in order.split()))


def codes(source, folder):
    return [it.code for it in inplace_lint.check_source(source, folder / "a.py", isolated=True, verify=False).findings]


def weight_after(source):
    scope = {}
    exec(source, scope)
    return next(scope["net"].parameters())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("library", "order"),
    [
        *((library, "backward step clip zero_grad") for library in CALLS),
        ("fabric", "clip backward step zero_grad"),
        ("lightning", "clip backward step zero_grad"),
        ("accelerate", "zero_grad backward clip step"),
    ],
)
def test_a_wrong_order_is_reported_and_trains_otherwise(tmp_path, library, order):
    wrong, right = program(library, order), program(library, "backward clip step zero_grad")
    assert codes(wrong, tmp_path) == ["IPL604"]
    assert not codes(right, tmp_path)
    pytest.importorskip("accelerate" if library == "accelerate" else "lightning")
    assert not torch.allclose(weight_after(wrong), weight_after(right))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("gradient_accumulation_steps=2, ", ""),
        ("steps=2", "steps=1"),
        ("net, optimizer = accelerator.prepare(net, optimizer)", "net = accelerator.prepare(net)"),
    ],
)
def test_clearing_first_is_right_where_nothing_accumulates(tmp_path, old, new):
    assert not codes(program("accelerate", "zero_grad backward clip step").replace(old, new), tmp_path)
