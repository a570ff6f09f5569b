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
UNREAD = STACK.replace("nn.Linear(4, 4)", "library.GraphConv(4, 4)")
OPTIONAL = """
def train(net, scheduler, batches, is_on=False):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    if is_on:
        for batch in batches:
            net(batch).sum().backward()
            optimizer.step()
            {}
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
BY_HAND = """
def train(net, batches):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for batch in batches:
        net(batch).sum().backward()
        optimizer.step()
        for weight in net.parameters():
            weight.grad.{}
"""
STEP = """
class Task(library.Task):
    def step(self, batch, loss):
        {}.backward()
        self.optimizer.step()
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
    "gradients only scaled": (BY_HAND.format("div_(2)"), "IPL604"),
    "gradients zeroed": (BY_HAND.format("zero_()"), ""),
    "unknown gradients zeroed": (
        LOOP.format("loss.backward(); optimizer.step(); [it.grad.zero_() for it in library.weights]"),
        "",
    ),
    "a whole step with no loop": (STEP.format("self.model(batch).sum()"), "IPL604"),
    "a step that is a test": (STEP.format("self.model(batch).sum()") + "        assert self.has_moved()\n", ""),
    "a step whose caller has the loss": (STEP.format("loss"), ""),
    "a step whose caller clears": (
        STEP.format("self.model(batch).sum()")
        + "task = Task()\nfor it in library.data:\n    task.optimizer.zero_grad()\n    task.step(it, None)\n",
        "",
    ),
    "cleared by the model": (LOOP.format("net.zero_grad(); loss.backward(); optimizer.step()"), ""),
    "cleared by hand": (LOOP.format("loss.backward(); optimizer.step(); net.weight.grad = None"), ""),
    "cleared in other words": (LOOP.format("loss.backward(); optimizer.step(); optimizer.clear_grad()"), ""),
    "a profiler steps": (
        "def measure(net, batches):\n"
        "    with torch.profiler.profile() as p:\n"
        "        for batch in batches:\n"
        "            net(batch).sum().backward()\n"
        "            p.step()\n",
        "",
    ),
    "optimizer that is set later": (
        "class Trainer:\n"
        "    def __init__(self):\n"
        "        self.net, self.optimizer = nn.Linear(4, 1), None\n"
        "    def setup(self):\n"
        "        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1)\n"
        "    def train(self, batches):\n"
        "        for batch in batches:\n"
        "            self.net(batch).sum().backward()\n"
        "            self.optimizer.step()\n",
        "IPL604",
    ),
    "frozen while another optimizer trains": (
        "def tune(pipe, batches):\n"
        "    pipe.unet.requires_grad_(False)\n"
        "    code = torch.rand(4, requires_grad=True)\n"
        "    for weights in ([code], pipe.unet.parameters()):\n"
        "        optimizer = torch.optim.SGD(weights, 0.1)\n"
        "        for batch in batches:\n"
        "            pipe.unet(batch, code).sum().backward()\n"
        "            optimizer.step()\n"
        "            optimizer.zero_grad()\n"
        "        pipe.unet.requires_grad_(True)\n",
        "",
    ),
    "alone, with a scheduler": (OPTIONAL.format("scheduler.step()"), "IPL604"),
    "alone, with a print": (OPTIONAL.format("print(batch)"), "IPL604"),
    "alone, with a helper that may clear": (OPTIONAL.format("finish()"), ""),
    "an engine clears": (LOOP.format("optimizer.backward(loss); optimizer.step()"), ""),
    "cleared too soon": (LOOP.format("loss.backward(); optimizer.zero_grad(); optimizer.step()"), "IPL604"),
    "not accumulated": (LOOP.format(f"optimizer.zero_grad(); {ACCUMULATING}"), "IPL604"),
    "accumulated": (LOOP.format(f"{ACCUMULATING}; optimizer.zero_grad()"), ""),
    "not accumulated by a helper": (
        "def update(optimizer, loss, index):\n"
        "    optimizer.zero_grad()\n"
        "    loss.backward()\n"
        "    if (index + 1) % 4 == 0:\n"
        "        optimizer.step()\n" + LOOP.format("update(optimizer, loss, index)"),
        "IPL604",
    ),
    "clipped in a training step": (LIGHTNING.format("training_step"), "IPL604"),
    "clipped in the hook": (LIGHTNING.format("on_before_optimizer_step"), ""),
    "plain list": (STACK, "IPL603"),
    "plain list, unknown optimizer": (STACK + TRAINER.format("library.optimizer_for(net)"), "IPL603"),
    "plain list, refuted": (STACK + TRAINER.format("torch.optim.SGD(net.blocks[0].parameters(), 1)"), ""),
    "plain list, no other weight": (
        STACK.replace("nn.Linear(4, 1)", "nn.Tanh()") + TRAINER.format("torch.optim.SGD(net.parameters(), 1)"),
        "IPL603",
    ),
    "plain list of unread layers": (UNREAD, "IPL603"),
    "plain list of unread layers, refuted": (
        UNREAD + TRAINER.format("torch.optim.SGD(net.blocks[0].parameters(), 1)"),
        "",
    ),
    "plain list of unread functions": (UNREAD.replace("GraphConv", "Resize"), ""),
    "plain list in another framework": (UNREAD.replace("nn.Module", "library.Module"), ""),
    "plain list of a submodule's weights": (
        UNREAD.replace(
            "[library.GraphConv(4, 4) for _ in range(2)]", "nn.ModuleList([library.GraphConv(4, 4)])"
        ).replace("self.head =", "self.weights = [it for it in self.parameters()]; self.head ="),
        "",
    ),
    "plain list of copies": (
        "import copy\n"
        + STACK.replace("__init__(self)", "__init__(self, block)").replace("nn.Linear(4, 4)", "copy.deepcopy(block)"),
        "IPL603",
    ),
    "plain list under a flag": (
        STACK.replace("__init__(self)", "__init__(self, is_deep)").replace("range(2)]", "range(2)] if is_deep else ()"),
        "IPL603",
    ),
    "plain list that another method uses": (
        STACK.replace("def forward", "def forward(self, x): return x\n    def run"),
        "IPL603",
    ),
    "plain list for targets": (
        STACK.replace("def forward", "def forward(self, x): return x\n    @torch.no_grad()\n    def run"),
        "",
    ),
    "plain list, registered by numbers": (
        STACK.replace("self.head =", "[self.add_module(library.name(it), it) for it in self.blocks]; self.head ="),
        "",
    ),
    "plain list beside other registered layers": (
        STACK.replace("self.head =", "self.add_module(library.name(), nn.Linear(4, 4)); self.head ="),
        "IPL603",
    ),
    "plain list beside a setattr that restores settings": (
        STACK + "    def load(self, saved):\n        for name in saved: setattr(self, name, saved[name])\n",
        "IPL603",
    ),
    "plain list, registered by setattr": (
        STACK.replace("self.head =", "[setattr(self, library.name(it), it) for it in self.blocks]; self.head ="),
        "",
    ),
    "plain list, registered by __setattr__": (
        STACK.replace("self.head =", "[self.__setattr__(library.name(it), it) for it in self.blocks]; self.head ="),
        "",
    ),
    "plain list, registered later by setattr": (
        STACK + "    def build(self):\n        for it in self.blocks: setattr(self, library.name(it), it)\n",
        "",
    ),
    "plain list, handed out": (STACK.replace("self.parameters()", "self.blocks[0].parameters()"), ""),
    "argmax": (LOSS.format("scores, labels", "(scores.argmax(1) * labels).float().mean()"), "IPL601"),
    "argmax of a teacher": (LOSS.format("teacher, student", "F.cross_entropy(student, teacher.argmax(1))"), ""),
    "argmax beside an image": (LOSS.format("pred, image", "(pred.argmax(1) * image.abs()).mean()"), "IPL601"),
    "a new leaf": (LOSS.format("scores", "torch.tensor(scores.sum().item(), requires_grad=True)"), "IPL601"),
    "a metric": (LOSS.format("scores", "scores.square().mean().detach()"), ""),
    "a mask": ("def forward_mask(flow: torch.Tensor):\n    return (flow.square().sum(1) < 1).float()\n", ""),
    "a number from unknown code": (
        "def total_loss(out, gate):\n    kl_loss = gate.kl()\n    return out.square().mean() + kl_loss.item()\n",
        "IPL602",
    ),
    "gathered": (
        "def total_loss(out, gates):\n"
        "    losses = [gate.penalty() for gate in gates]\n"
        "    return out.square().mean() + torch.tensor(losses).mean()\n",
        "IPL602",
    ),
}


UPDATE = """
w = torch.ones(4, requires_grad=True)
for _ in range(3):
    w.square().sum().backward()
    {}
"""
PROGRAMS["replaced by its update"] = UPDATE.format("w = w - 0.1 * w.grad"), "IPL603"
PROGRAMS["replaced, gradient retained"] = UPDATE.format("w = w - 0.1 * w.grad; w.retain_grad()"), ""
PROGRAMS["replaced by a leaf"] = UPDATE.format("w = (w - 0.1 * w.grad).detach().requires_grad_()"), ""

SCRIPT = """
net = nn.Linear(4, 4)
optimizer = torch.optim.SGD(net.parameters())
for x in torch.rand(3, 4):
    kl_loss = net.weight.square().sum()
    optimizer.zero_grad()
    net(x).sum().backward()
    optimizer.step()
"""
PROGRAMS["a term that nothing reads"] = SCRIPT, "IPL602"
PROGRAMS["a term that is read after the loop"] = SCRIPT + "print(kl_loss)", ""
PROGRAMS["a term that a function reads"] = SCRIPT + "def report(): print(kl_loss)", ""
PROGRAMS["a term with a namesake"] = SCRIPT + "def report(kl_loss): print(kl_loss)", "IPL602"
PROGRAMS["a term that is logged"] = SCRIPT.replace("    opt", "    kl_loss += library.log(kl_loss); opt", 1), ""
PROGRAMS["a term among the locals"] = SCRIPT + "    library.log(locals())", ""


@pytest.mark.filterwarnings("ignore")
def test_torch_gives_no_gradient_to_an_update():
    with pytest.raises(TypeError, match="NoneType"):
        exec("import torch" + PROGRAMS["replaced by its update"][0], {})
    exec("import torch" + PROGRAMS["replaced by a leaf"][0], {})


@pytest.mark.parametrize(("source", "code"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_warning_needs_no_caller(tmp_path, source, code):
    (tmp_path / "main.py").write_text(HEAD + source, encoding="utf-8")
    result = inplace_lint.check(tmp_path / "main.py", select="IPL6", isolated=True, verify=False, cache=False)
    assert not result.errors
    assert [(it.code, it.level) for it in result.findings] == [(code, "warning")] * bool(code)


def test_a_plain_list_is_told_where_it_is_made_if_its_layers_use_the_same_name(tmp_path):
    inner = "class Inner(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    inner += "        self.blocks = nn.Linear(4, 4)\n    def forward(self, x):\n        return self.blocks(x)\n"
    source = HEAD + inner + STACK.replace("[nn.Linear(4, 4) for _ in range(2)]", "[]; self.blocks += [Inner()]")
    (tmp_path / "main.py").write_text(source, encoding="utf-8")
    [finding] = inplace_lint.check(tmp_path, select="IPL6", isolated=True, verify=False, cache=False).findings
    assert "self.blocks = []" in source.splitlines()[finding.location.line - 1]


@pytest.mark.parametrize(
    ("line", "is_lost"),
    [
        ("pass", True),
        ("loss.backward", True),
        ("loss.backward()", False),
        ("library.descend(loss)", False),
        ("net.weight.grad = torch.ones(4, 4) * loss.item()", False),
        ("if False: loss.backward()", False),
    ],
)
@pytest.mark.parametrize("order", ["{clear}; {forward}", "{forward}; {clear}"])
def test_a_step_with_no_backward_before_it(tmp_path, order, line, is_lost):
    source = f"""{HEAD}
net = nn.Linear(4, 4)
optimizer = torch.optim.SGD(net.parameters())
for x in torch.rand(3, 4):
    {order.format(clear="optimizer.zero_grad()", forward="loss = net(x).sum()")}
    {line}
    optimizer.step()
"""
    findings = inplace_lint.check_source(source, tmp_path / "main.py", isolated=True, verify=False).findings
    assert [(it.code, "no backward" in it.message) for it in findings] == [("IPL603", True)] * is_lost


def test_a_trainer_s_call_does_not_name_the_loss(tmp_path):
    source = f"""{HEAD}import lightning
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 4)
    def training_step(self, batch, index):
        return self.net(batch).mean() + self.net.weight.norm().item()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
lightning.Trainer().fit(Task(), library.batches)
"""
    [finding] = inplace_lint.check_source(source, tmp_path / "main.py", isolated=True, verify=False).findings
    assert "a term of the loss" in finding.message
