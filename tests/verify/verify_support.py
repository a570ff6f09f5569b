"""Programs with one hazard each, and ways to replay their witnesses without starting a process."""

import textwrap
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import msgspec
import pytest
import torch

from inplace_lint.engine import analyze
from inplace_lint.engine.request import Request
from inplace_lint.findings import Finding, Location
from inplace_lint.verify import VerifyOptions, replayer, running, verify_findings
from inplace_lint.verify.search import search
from inplace_lint.verify.worker import Hardware, Installation, Trial
from inplace_lint.version import build
from inplace_lint.witness import Place, Result, Sample, Step, Witness, operands

torch.set_num_threads(1)  # as in the replay process

PRELUDE = """\
import torch
from torch import nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
x = torch.rand(4, 4)
"""

# Keyed by the rule's code and what is special about the program.
PROGRAMS = {
    "IPL101 result": """
        y = torch.relu(net(x))
        y += x
        y.sum().backward()
    """,
    "IPL101 views": """
        h = net(x)
        y = torch.sin(h.t()[1:])
        h.view(-1)[0] = 0
        y.sum().backward()
    """,
    "IPL101 conv": """
        h = net(x).view(1, 1, 4, 4)
        y = nn.Conv2d(1, 512, 3, padding=1)(h)
        h.detach().clamp_(min=0)
        y.sum().backward()
    """,
    "IPL101 computed weight": """
        conv = nn.utils.weight_norm(nn.Conv1d(4, 4, 3))
        y = conv(net(x))
        conv.weight.mul_(2)
        y.sum().backward()
    """,
    "IPL101 self": """
        h = net(x)
        h *= h
        h.sum().backward()
    """,
    "IPL101 out": """
        y = torch.sigmoid(net(x))
        torch.add(x, 1, out=y.detach())
        y.sum().backward()
    """,
    "IPL104 function": """
        class Flatten(torch.autograd.Function):
            @staticmethod
            def forward(ctx, value):
                return (value * 2).view(-1)
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad.view(4, 4)
        y = Flatten.apply(net(x))
        y += 1
        y.sum().backward()
    """,
    "IPL501 addmm": """
        x.addmm_(1, -2, torch.rand(4, 4), torch.rand(4, 4))
    """,
    "IPL101 index": """
        index = torch.tensor([0, 1])
        y = net(x)[index]
        index += 1
        y.sum().backward()
    """,
    "IPL101 function": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, value):
                ctx.save_for_backward(value)
                return value * value
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad * ctx.saved_tensors[0]
        h = net(x)
        y = Square.apply(h)
        h.add_(1)
        y.sum().backward()
    """,
    "IPL101 detached, and given a gradient": """
        h = net(x)
        y = h.detach().requires_grad_().sin()
        h += 1
        y.sum().backward()
    """,
    "IPL101 detached, and written into a graph": """
        h = net(x).detach()
        h += net(x)
        y = h.sin()
        h *= 2
        y.sum().backward()
    """,
    "IPL103 detached": """
        latent = net(x).detach()
        latent.requires_grad = True
        latent.view(-1).mul_(2)
    """,
    "IPL201 bare leaf": """
        temperature = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.Adam([temperature])
        loss = (temperature * net(x)).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()
    """,
    "IPL301 uniform": """
        y = net(x)
        net[1].weight.data.uniform_(-1, 1)
        y.sum().backward()
    """,
    "IPL301 resized": """
        y = net(x)
        x.data.resize_(4, 4).copy_(torch.rand(4, 4))
        y.sum().backward()
    """,
    "IPL301 variable": """
        h = net(x)
        y = torch.autograd.Variable(h.data, requires_grad=True).sin()
        h += 1
        y.sum().backward()
    """,
    "IPL102 dropout": """
        y = nn.Dropout(0.2, inplace=True)(nn.Sigmoid()(net(x)))
        y.sum().backward()
    """,
    "IPL103 view": """
        net[0].bias.view(2, -1)[:, 0] += 1
    """,
    "IPL104 chunk": """
        q, k = net(x).chunk(2, dim=-1)
        q *= 0.5
        q.sum().backward()
    """,
    "IPL104 iteration": """
        for row in net(x):
            row.sub_(1)
    """,
    "IPL104 expand": """
        wide = torch.zeros(4).expand(4, 4)
        wide.copy_(x)
    """,
    "IPL104 masked expand": """
        wide = net(x).sum(0, keepdim=True).expand(4, 4)
        wide[wide < 0] = 0
        wide.sum().backward()
    """,
    "IPL104 hook": """
        net.register_full_backward_hook(lambda module, grad_input, grad_output: None)
        y = net(x)
        y += 1
        y.sum().backward()
    """,
    "IPL104 base": """
        h = net(x)
        left, right = h.chunk(2)
        h += 1
        (left + 1).sum().backward()
    """,
    "IPL105 saved": """
        with torch.inference_mode():
            table = torch.rand(4, 4)
        (net(x) * table).sum().backward()
    """,
    "IPL107 argument": """
        torch.add(net(x), x, out=torch.empty(4, 4))
    """,
    "IPL107 itself": """
        h = net(x)
        torch.exp(h, out=h)
    """,
    "IPL106 argument": """
        class Scale(nn.Module):
            def forward(self, value):
                value = torch.exp(value)
                value += 1
                return value
    """,
    "IPL151 argument": """
        def normalise(value):
            value = torch.exp(value)
            value /= 2
            return value
    """,
    "IPL201 adam": """
        optimizer = torch.optim.Adam(net.parameters(), lr=0, foreach=True)
        y = net(x)
        y.sum().backward(retain_graph=True)
        optimizer.step()
        y.mean().backward()
    """,
    "IPL201 nesterov": """
        optimizer = torch.optim.SGD(net.parameters(), momentum=float(input()), nesterov=True)
        y = net(x)
        y.sum().backward(retain_graph=True)
        optimizer.step()
        y.mean().backward()
    """,
    "IPL201 unknown": """
        def train_step(model, optimizer, batch):
            y = model(batch)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            y.sum().backward(retain_graph=True)
            optimizer.step()
            y.mean().backward()
    """,
    "IPL202 average": """
        y = net(x)
        with torch.no_grad():
            for weight in net.parameters():
                weight.mul_(0.99)
        y.sum().backward()
    """,
    "IPL202 load": """
        y = net(x)
        net.load_state_dict(net.state_dict())
        y.sum().backward()
    """,
    "IPL202 max_norm": """
        table = nn.Embedding(100, 4, max_norm=1.0)
        scores = net(x) @ table.weight.t()
        rows = table(torch.tensor([0, 1]))
        (scores.sum() + rows.sum()).backward()
    """,
    "IPL203 freed": """
        state = torch.zeros(4, 4)
        for _ in range(3):
            state = state + torch.tanh(net(x))
            state.sum().backward()
    """,
    "IPL203 stepped": """
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        state = torch.zeros(4, 4)
        for _ in range(3):
            state = state + net(x)
            state.sum().backward(retain_graph=True)
            optimizer.step()
    """,
    "IPL204 grad": """
        y = torch.tanh(net(x))
        torch.autograd.grad(y.sum(), net[0].weight)
        y.mean().backward()
    """,
    "IPL301 data": """
        y = torch.tanh(net(x))
        y.data[:, 0] *= 0.5
        y.sum().backward()
    """,
    "IPL301 item": """
        scales = torch.ones(2, 2)
        y = net(x).sum() * scales[0, 1].data
        scales[0, 1] *= y.data.exp()
        y.backward()
    """,
    "IPL101 route": """
        y = torch.sigmoid(net(x))
        loss = F.mse_loss(nn.Softplus()(y + 1), x)
        y += 1
        loss.backward()
    """,
    "IPL301 fused": """
        optimizer = torch.optim.AdamW(net.parameters(), lr=1e-9, fused=True)
        y = net(x)
        y.sum().backward(retain_graph=True)
        optimizer.step()
        y.mean().backward()
    """,
    "IPL301 checkpoint": """
        def body(value):
            h = torch.sigmoid(net(value))
            h += value
            return torch.tanh(h)
        checkpoint(body, x, use_reentrant=False).sum().backward()
    """,
    "IPL301 hooks": """
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
            y = torch.tanh(net(x))
        y += 1
        y.sum().backward()
    """,
    "IPL302 skip": """
        h = net(x)
        branch = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4))
        (branch(h) + h).sum().backward()
    """,
    "IPL303 forward": """
        class Shift(torch.autograd.Function):
            @staticmethod
            def forward(ctx, value):
                value -= 1
                return value.exp()
            @staticmethod
            def backward(ctx, grad):
                return grad
        Shift.apply(net(x)).sum().backward()
    """,
    "IPL303 backward": """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, value):
                return value.clone()
            @staticmethod
            def backward(ctx, grad):
                return grad.mul_(-1)
        Reverse.apply(net(x)).sum().backward()
    """,
    "IPL501 add": """
        x.add_(-0.1, torch.rand(4, 4))
    """,
    "IPL501 addcmul": """
        x.addcmul_(0.1, torch.rand(4, 4), torch.rand(4, 4))
    """,
}

RECURRENT_PROGRAM = """
    output, _ = nn.LSTM(4, 4)(net(x).view(4, 1, 4))
    output += 1
    output.sum().backward()
"""


@cache
def findings_of(program, code):
    with TemporaryDirectory() as folder:
        path = Path(folder, "main.py").resolve()
        path.write_text(PRELUDE + textwrap.dedent(program))
        analysis = analyze(Request((str(path),), frozenset({code}), str(path.parent), (str(path),), jobs=1))
    assert not analysis.errors
    return analysis.findings


def finding_of(name):
    findings = findings_of(PROGRAMS[name], name.split()[0])
    assert findings, f"no finding in {name}"
    return findings[0]


def gru_finding():
    return findings_of(RECURRENT_PROGRAM.replace("LSTM", "GRU"), "IPL101")[0]


def run_here(script):
    # Seeding the devices that are not in use formats the whole call stack, which would take most of the time.
    with mock.patch.object(torch, "manual_seed", torch.default_generator.manual_seed):
        return msgspec.convert(replayer.run(script), Trial)


class WorkerHere:
    """Runs scripts in this process, and has no GPU."""

    python, has_torch = "python", True
    run = staticmethod(run_here)

    def locate(self):
        return Installation(str(torch.__version__), accelerated=False)

    def load(self):
        return Hardware()

    def hide_gpus(self):
        pass

    def close(self):
        pass


def verified(findings, **options):
    with mock.patch.object(running, "Worker", lambda python, checked: WorkerHere()):
        return verify_findings(findings, VerifyOptions(**options)).findings


def replay_here(witness):
    return search(witness.pattern, witness.expects, run_here)


def overwritten(saver="torch.relu", amount=1):
    """`y = saver(x); y += amount`. Each amount gives another witness."""
    return Witness(
        (
            Step("call", saver, keywords=(("input", operands(Sample("leaf"))),), form=-1, place=Place("saved")),
            Step("call", "total", (Result(0),)),
            Step("call", "Tensor.add_", (Result(0, copied=True), amount), place=Place("primary")),
            Step("call", "Tensor.backward", (Result(1),)),
        )
    )


def finding_with(witness, path="/project/model.py", line=3, message="this write breaks a backward"):
    location = Location(str(path), line, 1, line, 2)
    return Finding("IPL101", "saved-tensor-overwritten", "error", message, location, witness=witness)


def corrupt(module, name, replacement):
    """Make the analysis wrong on purpose, so that the verifier has something to refute."""
    if build() == "compiled":
        pytest.skip("compiled code calls its functions directly, and would not see the patch")
    return mock.patch.object(module, name, replacement)
