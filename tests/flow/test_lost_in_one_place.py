"""A lost gradient is found from the function or class that holds the mistake. A whole program can only refute it."""

import pytest

import inplace_lint

HEAD = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\nimport library\n"
LOOP = """
def train(net, optimizer, batches):
    for index, batch in enumerate(batches):
        loss = library.solve(net, batch).mean()
        {}
"""
STACK = """
class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.Linear(4, 4) for _ in range(2)]
        self.head = nn.Linear(4, 1)

    def size(self):
        return sum(weight.numel() for weight in self.parameters())

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)
"""
TRAINER = """
net = Stack()
optimizer = {}
net(torch.rand(2, 4)).sum().backward()
optimizer.step()
"""
LOSS = """
class OverlapLoss(nn.Module):
    def forward(self, {}):
        return {}
"""
LIGHTNING = """
import lightning
class Task(lightning.LightningModule):
    def training_step(self, batch, index):
        return self.net(batch).mean()

    def {}(self, batch, index=0):
        norm = library.clip_grad_norm_(self.parameters(), 1.0)
        return self.net(batch).mean()
"""
ACCUMULATING = "loss.backward()\n        if index % 4 == 0: optimizer.step()"
PROGRAMS = {
    "never cleared": (LOOP.format("loss.backward(); optimizer.step(); library.watch(net)"), "IPL604"),
    "never cleared, graph out of sight": (
        "def train(net, batches):\n"
        "    optimizer = torch.optim.SGD(net.parameters(), 0.1)\n"
        "    for batch in batches:\n"
        "        library.loss_of(batch).backward()\n"
        "        optimizer.step()\n",
        "IPL604",
    ),
    "handed the optimizer": (LOOP.format("loss.backward(); optimizer.step(); library.finish(optimizer)"), ""),
    "cleared by the model": (LOOP.format("net.zero_grad(); loss.backward(); optimizer.step()"), ""),
    "cleared by hand": (LOOP.format("loss.backward(); optimizer.step(); net.weight.grad = None"), ""),
    "an engine clears": (LOOP.format("optimizer.backward(loss); optimizer.step()"), ""),
    "cleared too soon": (LOOP.format("loss.backward(); optimizer.zero_grad(); optimizer.step()"), "IPL604"),
    "not accumulated": (LOOP.format(f"optimizer.zero_grad(); {ACCUMULATING}"), "IPL604"),
    "accumulated": (LOOP.format(f"{ACCUMULATING}; optimizer.zero_grad()"), ""),
    "clipped in a training step": (LIGHTNING.format("training_step"), "IPL604"),
    "clipped in the hook": (LIGHTNING.format("on_before_optimizer_step"), ""),
    "plain list": (STACK, "IPL603"),
    "plain list, unknown optimizer": (STACK + TRAINER.format("library.optimizer_for(net)"), "IPL603"),
    "plain list, refuted": (STACK + TRAINER.format("torch.optim.SGD(net.blocks[0].parameters(), 1)"), ""),
    "plain list, handed out": (STACK.replace("self.parameters()", "self.blocks[0].parameters()"), ""),
    "argmax": (LOSS.format("scores, labels", "(scores.argmax(1) * labels).float().mean()"), "IPL601"),
    "argmax of a teacher": (LOSS.format("teacher, student", "F.cross_entropy(student, teacher.argmax(1))"), ""),
    "argmax beside an image": (LOSS.format("pred, image", "(pred.argmax(1) * image.abs()).mean()"), "IPL601"),
    "a new leaf": (LOSS.format("scores", "torch.tensor(scores.sum().item(), requires_grad=True)"), "IPL601"),
    "a metric": (LOSS.format("scores", "scores.square().mean().detach()"), ""),
    "gathered": (
        "def total_loss(out, gates):\n"
        "    losses = [gate.penalty() for gate in gates]\n"
        "    return out.square().mean() + torch.tensor(losses).mean()\n",
        "IPL602",
    ),
}


@pytest.mark.parametrize(("source", "code"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_warning_needs_no_caller(tmp_path, source, code):
    (tmp_path / "main.py").write_text(HEAD + source, encoding="utf-8")
    result = inplace_lint.check(tmp_path / "main.py", select="IPL6", isolated=True, verify=False, cache=False)
    assert not result.errors
    assert [(it.code, it.level) for it in result.findings] == [(code, "warning")] * bool(code)
