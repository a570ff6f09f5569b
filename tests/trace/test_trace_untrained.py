"""Weights that take part in the forward and are never updated, and those that only look so."""

import pytest

MODEL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
    def forward(self, x):
        return self.head(self.body(x))
model = Net()
"""
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"


def training(*lines, steps=3, before=OPTIMIZER):
    body = "".join(f"    {line}\n" for line in ("optimizer.zero_grad()", *lines, "optimizer.step()"))
    return f"{MODEL}{before}for step in range({steps}):\n{body}"


PLAIN = "model(x).sum().backward()"
PROGRAMS = {
    "detached": training("h = model.body(x).detach()  # IPL603", "model.head(h).sum().backward()"),
    "logged, then cut": training(
        "h = model.body(x)",
        "log = h.detach().mean()",
        "h = (h > 0).float()  # IPL603",
        "model.head(h).sum().backward()",
    ),
    "under no_grad": training(
        "with torch.no_grad():  # IPL603", "    h = model.body(x)", "model.head(h).sum().backward()"
    ),
    "a number": training("extra = model.body(x).sum().item()  # IPL603", "(model.head(x).sum() + extra).backward()"),
    "no graph": training(
        "loss = torch.tensor(model(x).sum().item())", "loss = model(x).sum().data  # IPL601", "loss.backward()"
    ),
    "cleared": training(PLAIN, "model.head.zero_grad()  # IPL604"),
    "never stepped": training(
        PLAIN,
        before="optimizer = torch.optim.SGD(model.head.parameters())\n"
        "other = torch.optim.SGD(model.body.parameters())  # IPL603\n",
    ),
    "replaced": training(PLAIN, before=OPTIMIZER + "model.head = nn.Linear(4, 2)  # IPL603\n"),
    "in a list": training(
        PLAIN,
        before="model.extra = [nn.Linear(4, 4), nn.Linear(4, 4)]  # IPL603\n"
        f"model.forward = lambda x: model.head(model.extra[0](x))\n{OPTIMIZER}",
    ),
    "a rebound leaf": training(
        "x = x.detach().requires_grad_() if step else x  # IPL603", PLAIN, before="optimizer = torch.optim.SGD([x])\n"
    ),
    "trained": training(PLAIN, "log = model(x).detach().mean().item()"),
    "frozen": training(PLAIN, before="model.body.requires_grad_(False)\n" + OPTIMIZER),
    "left out": training(PLAIN, before="optimizer = torch.optim.SGD(model.head.parameters())\n"),
    "a teacher": training("with torch.no_grad():", "    target = net(x)", "(model(x) - target).sum().backward()"),
    "unused, and measured": training("model.head(x).sum().backward()", "size = model.body.weight.norm().item()"),
    "after a warm-up": training(
        "h = model.body(x)", "model.head(h if step > 50 else h.detach()).sum().backward()", steps=52
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_findings_are_on_the_marked_lines(trace, name):
    traced = trace(PROGRAMS[name])
    traced.assert_as_marked()
    assert [finding.level for finding in traced.findings] in ([], ["error" if traced.error else "warning"])


def test_the_message_names_the_weights_and_the_cut(trace):
    (finding,) = trace(training(PLAIN).replace("self.body(x)", "self.body(x).detach()")).findings
    assert finding.message == "the weights of `Net.body` are never updated: `self.body(x).detach()` passes no gradient"
