"""Training loops for the check-up. See conftest.py for their marks and what they start with."""

from typing import NamedTuple

MODEL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
    def forward(self, x):
        return self.head(self.body(x))
model = Net()
data = x.detach()
"""
SGD = "optimizer = torch.optim.SGD(model.parameters(), lr=0.05)"
PLAIN = "model(data).square().mean().backward()"
FIT = "out = model(data); fit = out.square().mean()"
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 0.1)"
SCALER = f"{SGD}\nscaler = torch.amp.GradScaler('cpu')"
SCALED = "scaler.scale(model(data).square().mean()).backward()"
BY_HAND = "for p in model.parameters(): p.data -= 0.05 * p.grad"
TABLE = "table = nn.Embedding(2, 1)"
GAN = (
    "for_body = torch.optim.SGD(model.body.parameters(), lr=0.1)\n"
    "for_head = torch.optim.SGD(model.head.parameters(), lr=0.1)"
)
GAN_STEP = (
    "fake = model.body(data)",
    "critic.zero_grad()",
    "(model.head(fake.detach()).mean() - model.head(data).mean()).backward()",
    "critic.step()",
    "maker.zero_grad()",
    "(-model.head(fake).mean()).backward()",
    "maker.step()",
)


def loop(*lines, before=SGD, steps=4):
    return f"{MODEL}{before}\nfor step in range({steps}):\n" + "".join(f"    {line}\n" for line in lines)


def training(*lines, **options):
    return loop("optimizer.zero_grad()", *lines, "optimizer.step()", **options)


class Fault(NamedTuple):
    """The weights that do not train are in `state`. Replacing `old` by `new` does what the `help` says."""

    program: str
    state: str | None
    help: str
    old: str
    new: str


FAULTS = {
    "detached": Fault(
        training("h = model.body(data).detach()  # IPL603", "model.head(h).sum().backward()"),
        "no-gradient",
        "leave this tensor attached",
        "(data).detach()",
        "(data)",
    ),
    "logged, then cut": Fault(
        training("h = model.body(data); h.detach()", "h = (h > 0).float()  # IPL603", "model.head(h).sum().backward()"),
        "no-gradient",
        "smooth stand-in",
        "(h > 0).float()",
        "h.sigmoid()",
    ),
    "under no_grad": Fault(
        training("with torch.no_grad():  # IPL603", "    h = model.body(data)", "model.head(h).sum().backward()"),
        "no-gradient",
        "freeze them with `requires_grad_(False)`",
        "Net()",
        "Net(); model.body.requires_grad_(False)",
    ),
    "under no_grad, in a closure": Fault(
        loop(
            "def closure():",
            "    with torch.no_grad(): h = model.body(data)  # IPL603",
            "    optimizer.zero_grad(); model.head(h).sum().backward()",
            "optimizer.step(closure)",
        ),
        "no-gradient",
        "with gradients on",
        "with torch.no_grad(): ",
        "",
    ),
    "the only term of some weights, as a number": Fault(
        training("extra = model.body(data).sum().item()  # IPL603", "(model.head(data).sum() + extra).backward()"),
        "no-gradient",
        "keep the tensor for the loss",
        ".item()",
        "",
    ),
    "through NumPy, in a function": Fault(
        training(
            "h = smooth(model.body(data))",
            "out = model.head(h)",
            "out.sum().backward()",
            before=f"{SGD}\ndef smooth(h):\n    a = h.detach().numpy()  # IPL603\n    return torch.from_numpy(a / 2)",
        ),
        "no-gradient",
        "leave this tensor attached",
        "smooth(model.body(data))",
        "model.body(data) / 2",
    ),
    "no backward": Fault(
        loop("optimizer.zero_grad()", FIT, "optimizer.step()  # IPL603"),
        "no-gradient",
        "call `backward()`",
        FIT,
        PLAIN,
    ),
    "an update of a loop's variable": Fault(
        loop(
            f"model.zero_grad(); {PLAIN}",
            "for p in model.parameters():",
            "    with torch.no_grad(): p = p - 0.1 * p.grad  # IPL603",
            before="",
        ),
        "no-optimizer",
        "in place",
        "p = p -",
        "p -=",
    ),
    "a table of centres that is left out": Fault(
        training("(model(data) - table.weight).square().sum().backward()", before=f"{TABLE}\n{SGD}  # IPL603"),
        "no-optimizer",
        "give them to this optimizer",
        "SGD(model.parameters()",
        "SGD([*model.parameters(), table.weight]",
    ),
    "a loss's own weights that are left out": Fault(
        training(
            "table(model(data)).square().sum().backward()",
            before=f"{TABLE}\ntable.forward = lambda out: out - table.weight\n{SGD}  # IPL603",
        ),
        "no-optimizer",
        "give them to this optimizer",
        "SGD(model.parameters()",
        "SGD([*model.parameters(), table.weight]",
    ),
    "two optimizers for the critic": Fault(
        loop(
            *GAN_STEP,
            before="critic = torch.optim.SGD(model.head.parameters())\n"
            "maker = torch.optim.Adam(model.head.parameters())  # IPL603",
        ),
        "no-optimizer",
        "in place of `Net.head`",
        "Adam(model.head",
        "Adam(model.body",
    ),
    "a rebound leaf": Fault(
        loop(
            "optimizer.zero_grad(); x.square().sum().backward(); optimizer.step()",
            "x = x.detach().clamp(-1, 1).requires_grad_()  # IPL603",
            before="optimizer = torch.optim.SGD([x])",
        ),
        "no-gradient",
        "in place, under `torch.no_grad()`",
        "x = x.detach().clamp(-1, 1).requires_grad_()",
        "with torch.no_grad(): x.clamp_(-1, 1)",
    ),
    "flat": Fault(
        training("h = model.body(data).round()  # IPL603", "model.head(h + 1).sum().backward()"),
        "zero-gradient",
        "`round`",
        ".round()",
        "",
    ),
    "a factor of zero": Fault(
        training(FIT, "loss = fit * (1 // 2)  # IPL603", "loss.backward()"),
        "zero-gradient",
        "factor",
        "1 // 2",
        "1 / 2",
    ),
    "cancelled": Fault(
        training("old = new = model(data)", "ratio = new - old  # IPL603", "ratio.exp().sum().backward()"),
        "zero-gradient",
        "`detach()` the side",
        "- old",
        "- old.detach()",
    ),
    "not finite": Fault(
        training("(model(data) * 0).sqrt().sum().backward()  # IPL603"),
        "non-finite-gradient",
        "--non-finite",
        "(model(data) * 0).sqrt()",
        "model(data)",
    ),
    "left out": Fault(
        training(PLAIN, before="optimizer = torch.optim.SGD(model.head.parameters())  # IPL603"),
        "no-optimizer",
        "give them to this optimizer",
        "model.head.parameters",
        "model.parameters",
    ),
    "replaced": Fault(
        training(PLAIN, before=f"{SGD}\nmodel.head = nn.Linear(4, 2)  # IPL603"),
        "no-optimizer",
        "build the optimizer once the model is complete",
        "  # IPL603",
        f"; {SGD}",
    ),
    "in a list": Fault(
        training(
            PLAIN,
            before="model.extra = []  # IPL603\nmodel.extra.append(nn.Linear(4, 4))\n"
            f"model.forward = lambda x: model.head(model.extra[0](model.body(x)))\n{SGD}",
        ),
        "no-optimizer",
        "use `nn.ModuleList`",
        "= []",
        "= nn.ModuleList()",
    ),
    "never stepped": Fault(
        loop("model.zero_grad()", PLAIN, "for_body.step()", before=f"{GAN}  # IPL603"),
        "never-stepped",
        "call its `step()`",
        "for_body.step()",
        "for_body.step(); for_head.step()",
    ),
    "nothing is stepped": Fault(
        loop("optimizer.zero_grad()", PLAIN, before=f"{SGD}  # IPL603"),
        "never-stepped",
        "call its `step()`",
        PLAIN,
        f"{PLAIN}; optimizer.step()",
    ),
    "swapped": Fault(
        loop(*GAN_STEP, before=f"{GAN}\ncritic, maker = for_body, for_head  # IPL601"),
        "swapped",
        "exchange `critic` and `maker`",
        "critic, maker =",
        "maker, critic =",
    ),
    "a rate of zero": Fault(
        training(PLAIN, before="optimizer = torch.optim.Adam(model.parameters(), lr=1e-3 * (1 // 2))  # IPL603"),
        "zero-rate",
        "set `lr` above 0",
        "1 // 2",
        "1 / 2",
    ),
    "a schedule that never starts": Fault(
        training(
            PLAIN, before=f"{SGD}\nplan = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: s / 9)  # IPL603"
        ),
        "zero-rate",
        "call its `step()` after each step",
        "optimizer.step()",
        "optimizer.step(); plan.step()",
    ),
    "a schedule that ends too soon": Fault(
        loop(
            f"optimizer.zero_grad(); {PLAIN}; optimizer.step(); plan.step()",
            before=f"{SGD}\nplan = torch.optim.lr_scheduler.PolynomialLR(optimizer, total_iters=2)  # IPL603",
            steps=12,
        ),
        "zero-rate",
        "its number of steps",
        "iters=2",
        "iters=12",
    ),
    "a scaler that never steps": Fault(
        loop(
            "optimizer.zero_grad()",
            f"{SCALED}  # IPL603",
            "scaler.unscale_(optimizer); scaler.update()",
            before=SCALER,
            steps=20,
        ),
        "skipped",
        "`scaler.step(optimizer)`",
        "scaler.unscale_",
        "scaler.step",
    ),
    "a model that is made again": Fault(
        training(PLAIN, before=f"{SGD}\nmodel = Net()  # IPL603"),
        "no-optimizer",
        "build the optimizer",
        "  # IPL603",
        f"; {SGD}",
    ),
    "a term as a number with a changing factor": Fault(
        training(FIT, "size = out.abs().mean().item()  # IPL602", "(fit + (1 + step) * size).backward()"),
        None,
        "keep the tensor for the loss",
        "mean().item()",
        "mean()",
    ),
    "rounded": Fault(
        training(
            "with torch.autocast('cpu'): out = model(data)",
            "out.square().mean().backward()",
            before="model.bfloat16()\noptimizer = torch.optim.Adam(model.parameters(), lr=1e-6)  # IPL603",
        ),
        "rounded",
        "keep the weights in float32",
        "model.bfloat16()",
        "",
    ),
    "cleared": Fault(
        loop(PLAIN, "model.zero_grad()  # IPL604", "optimizer.step()"),
        "cleared",
        "after the step",
        "model.zero_grad()",
        "optimizer.step(); model.zero_grad(); continue",
    ),
    "cleared to zeros": Fault(
        loop(PLAIN, "model.zero_grad(False)  # IPL604", "optimizer.step()"),
        "cleared",
        "after the step",
        "model.zero_grad(False)",
        "optimizer.step(); model.zero_grad(False); continue",
    ),
    "cleared while accumulating": Fault(
        loop("optimizer.zero_grad()  # IPL604", PLAIN, "if step % 2: optimizer.step()", steps=8),
        None,
        "under the same condition",
        f"optimizer.zero_grad()  # IPL604\n    {PLAIN}\n    if step % 2: optimizer.step()",
        f"{PLAIN}\n    if step % 2: optimizer.step(); optimizer.zero_grad()",
    ),
    "piled up": Fault(
        loop(PLAIN, "optimizer.step()  # IPL604"), None, "call `zero_grad()`", "  # IPL604", "; optimizer.zero_grad()"
    ),
    "clipped late": Fault(
        loop("optimizer.zero_grad()", PLAIN, f"optimizer.step(); {CLIP}  # IPL604"),
        None,
        "between the backward and the step",
        f"optimizer.step(); {CLIP}",
        f"{CLIP}; optimizer.step()",
    ),
    "clipped early": Fault(
        training(f"{CLIP}  # IPL604", PLAIN), None, "between the backward and the step", CLIP, f"{PLAIN}; {CLIP}"
    ),
    "clipped while scaled": Fault(
        loop(
            "optimizer.zero_grad()",
            SCALED,
            f"{CLIP}  # IPL604",
            "scaler.step(optimizer); scaler.update()",
            before=SCALER,
        ),
        None,
        "`scaler.unscale_(optimizer)`",
        CLIP,
        f"scaler.unscale_(optimizer); {CLIP}",
    ),
    "a term as a number": Fault(
        training(FIT, "size = out.abs().mean().item()  # IPL602", "fit.item()", "(fit + 0.1 * size).backward()"),
        None,
        "keep the tensor for the loss",
        "mean().item()",
        "mean()",
    ),
    "a term as a new tensor": Fault(
        training(FIT, "size = out.abs().mean().item()  # IPL602", "(fit + torch.tensor(size)).backward()"),
        None,
        "keep the tensor for the loss",
        "mean().item()  # IPL602\n    (fit + torch.tensor(size))",
        "mean()\n    (fit + size)",
    ),
    "a term among others": Fault(
        training(FIT, "size = out.abs().mean().detach()  # IPL602", "sum([size, fit, out.mean()]).backward()"),
        None,
        "leave this tensor attached",
        "mean().detach()",
        "mean()",
    ),
    "a term that reaches only a critic": Fault(
        training(
            "policy = torch.distributions.Normal(model(data), 1)",
            "action = policy.sample()  # IPL602",
            "(policy.log_prob(action) - net(action.expand(2, 4))).mean().backward()",
            before=f"{SGD}\nnet.eval()",
        ),
        None,
        "use `rsample()`",
        ".sample",
        ".rsample",
    ),
    "a total with its graphs": Fault(
        training(FIT, "fit.backward()", "total += fit * 2  # IPL605", before=f"{SGD}\ntotal = 0"),
        None,
        "`.item()`",
        "fit * 2",
        "fit.item() * 2",
    ),
    "a list with its graphs": Fault(
        training(FIT, "fit.backward()", "seen.append(fit)  # IPL605", before=f"{SGD}\nseen = []", steps=9),
        None,
        "`detach()`",
        "append(fit)",
        "append(fit.detach())",
    ),
    "a total that is added to before the backward": Fault(
        training(FIT, "total = 0.9 * total + 0.1 * fit  # IPL605", "fit.backward()", before=f"{SGD}\ntotal = 0"),
        None,
        "`.item()`",
        "0.1 * fit",
        "0.1 * fit.item()",
    ),
    "a model's list of its results": Fault(
        training(
            FIT,
            "seen.append((step, data))",
            "model.kept['out'].append((step, out))  # IPL605",
            "fit.backward()",
            before=f"{SGD}\nseen = []; model.kept = {{'out': []}}",
            steps=9,
        ),
        None,
        "`detach()`",
        "(step, out)",
        "(step, out.detach())",
    ),
    **{
        f"a term in {made}": Fault(
            training(FIT, "sizes = [out.abs().mean()]", f"size = {made}  # IPL602", "(fit + size).sum().backward()"),
            None,
            "keep",
            made,
            "torch.stack(sizes)",
        )
        for made in ("torch.tensor(sizes, requires_grad=True)", "torch.Tensor(sizes)")
    },
    "a term that is subtracted": Fault(
        training(FIT, "with torch.no_grad(): size = out.abs().mean()  # IPL602", "(fit - 0.1 * size).backward()"),
        None,
        "with gradients on",
        "with torch.no_grad(): ",
        "",
    ),
    "a term for each sample": Fault(
        training(FIT, "size = out.detach().abs()  # IPL602", "(out.square() - 0.1 * size).mean().backward()"),
        None,
        "leave this tensor attached",
        "out.detach()",
        "out",
    ),
    "piled up in a closure": Fault(
        loop(
            "def closure():",
            f"    {FIT}; fit.backward(); return fit",
            "optimizer.zero_grad(); optimizer.step(closure)  # IPL604",
            before="optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=3)",
        ),
        None,
        "at the start of the closure",
        FIT,
        f"optimizer.zero_grad(); {FIT}",
    ),
    "piled up with no optimizer": Fault(
        loop(f"{PLAIN}  # IPL604", BY_HAND, before=""), None, "`zero_grad()`", PLAIN, f"model.zero_grad(); {PLAIN}"
    ),
    "a generator's gradients in the critic's step": Fault(
        loop(
            "fake = model.body(data)",
            "model.head(fake.detach()).square().mean().backward()",
            "for_head.step(); for_head.zero_grad()  # IPL604",
            "model.head(fake).mean().backward(); for_body.step(); for_body.zero_grad()",
            before=GAN,
        ),
        None,
        "just before its own backward",
        "fake = ",
        "for_head.zero_grad(); fake = ",
    ),
    "validation with its graphs": Fault(
        training(PLAIN) + "model.eval(); total = 0\nfor _ in range(4): total += model(data).sum()  # IPL605",
        None,
        "under `torch.no_grad()`",
        "for _ in range(4): total",
        "for _ in range(4):\n    with torch.no_grad(): total",
    ),
}

DISTILS = "(model(data) - target).square().mean().backward()"

# Each has no finding, and these states beside "training".
NORMAL = {
    "logged": (training(FIT, "fit.backward()", "fit.item(); out.detach().numpy()"), set()),
    "frozen": (training(PLAIN, before=f"model.body.requires_grad_(False)\n{SGD}"), {"frozen"}),
    "a head that is only logged": (
        training("h = model.body(data)", "seen = model.head(h).argmax(0).item()", "h.sum().backward()"),
        {"no-gradient"},
    ),
    "frozen by dropping gradients": (training(PLAIN, "for p in model.head.parameters(): p.grad = None"), {"frozen"}),
    "steps that only plot a schedule": (loop("optimizer.step()", before=f"{SGD}\nmodel(data)"), {"no-gradient"}),
    "two losses in a shared layer": (
        loop(
            f"model.zero_grad(); {PLAIN}; for_head.step()",
            "model.body(data).square().mean().backward(); for_body.step()",
            before=GAN,
        ),
        set(),
    ),
    "a gradient that is scaled down": (training(FIT, "(0.2 * out + 0.8 * out.detach()).mean().backward()"), set()),
    "a baseline": (training(FIT, "with torch.no_grad(): old = model(data).mean()", "(fit - old).backward()"), set()),
    "fast weights": (
        loop(PLAIN, "for p in model.parameters():", "    p = p - 0.1 * p.grad", "    p.sum()", before=""),
        {"no-optimizer"},
    ),
    "a teacher": (training("with torch.no_grad(): target = net(data)", DISTILS), {"frozen"}),
    "a teacher in the optimizer": (
        training("with torch.no_grad(): target = net(data)", DISTILS, before=f"model.teacher = net\n{SGD}"),
        {"frozen"},
    ),
    "a teacher in eval mode": (training("target = net(data)", DISTILS, before=f"net.eval()\n{SGD}"), {"frozen"}),
    "a target network": (
        training("target = old(data + 1)", DISTILS, before=f"import copy\nold = copy.deepcopy(model)\n{SGD}"),
        {"no-optimizer"},
    ),
    "only the input trains": (
        training("model(x).sum().backward()", before="optimizer = torch.optim.SGD([x])"),
        {"frozen"},
    ),
    "a moving average": (
        training(
            "with torch.no_grad(): target = old(data)",
            DISTILS,
            "for a, b in zip(old.parameters(), model.parameters()): a.data.lerp_(b.data, 0.1)",
            before=f"old = Net()\n{SGD}",
        ),
        {"updated-elsewhere"},
    ),
    "its own teacher": (
        training(
            "with torch.no_grad(): p = model.body(data * 3).softmax(1)",
            "(p * (p.log() - model.body(data).log_softmax(1))).sum().backward()",
        ),
        {"unused"},
    ),
    "unused, and measured": (
        training("model.head(data).sum().backward()", "model.body.weight.data.norm()"),
        {"unused"},
    ),
    "an expert that no token picks": (
        training("h = model.body(data)[:0]", "model.head(torch.cat([h, data])).sum().backward()"),
        {"zero-gradient"},
    ),
    "a loss that starts later": (
        training("(model.head(data).sum() + 0.0 * model.body(data).sum()).backward()"),
        {"zero-gradient"},
    ),
    "an adapter that starts at zero": (
        training("model(data).sum().backward()", before=f"nn.init.zeros_(model.head.weight)\n{SGD}"),
        set(),
    ),
    "a warm-up in half precision": (
        loop(
            "optimizer.zero_grad(); model(data.bfloat16()).sum().backward(); optimizer.step(); plan.step()",
            before=f"model.bfloat16()\n{SGD}\nplan = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: s / 1e6)",
        ),
        {"warming-up"},
    ),
    "a part that starts later": (
        training("h = model.body(data)", "model.head(h if step > 50 else h.detach()).sum().backward()"),
        {"no-gradient"},
    ),
    "a part that starts after the window": (
        training("h = model.body(data)", "model.head([h.detach(), h][step > 20]).sum().backward()", steps=22),
        set(),
    ),
    "a group at a rate of zero": (
        training(
            PLAIN,
            before=f"{GAN}\noptimizer = for_head\nfor_head.add_param_group(for_body.param_groups[0] | {{'lr': 0}})",
        ),
        {"zero-rate"},
    ),
    "accumulation": (loop(PLAIN, f"if step % 2: {CLIP}; optimizer.step(); optimizer.zero_grad()", steps=8), set()),
    "frozen after the optimizer is made": (
        training(PLAIN, before=f"{SGD}\nmodel.body.requires_grad_(False)"),
        {"frozen"},
    ),
    "a teacher that gets gradients": (training("target = net(data)", DISTILS), {"no-optimizer"}),
    "a teacher's labels": (
        training(
            "F.cross_entropy(model.body(data), net(data).argmax(1)).backward()", before=f"model.teacher = net\n{SGD}"
        ),
        {"frozen", "unused"},
    ),
    "an attack before each step": (
        loop(
            "for _ in range(2):",
            "    optimizer.zero_grad(); model(x).sum().backward(); x.grad.sign()",
            "optimizer.step()",
        ),
        set(),
    ),
    "a number that has nothing to do with the weights": (
        training(FIT, "fit.item()", "(fit + step / 9).backward()"),
        set(),
    ),
    "a schedule by epochs": (
        training(
            PLAIN,
            "if step == 21: plan.step()",
            before=f"{SGD}\nplan = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: epoch / 9)",
            steps=23,
        ),
        set(),
    ),
    "a batch that is dropped": (loop("optimizer.zero_grad()", PLAIN, "if step != 2: optimizer.step()", steps=6), set()),
    "cleared by hand": (loop(PLAIN, "optimizer.step()", "for p in model.parameters(): p.grad.data.zero_()"), set()),
    "a norm that is only measured": (training(PLAIN) + "    " + CLIP.replace("0.1", "float('inf')"), set()),
    "a GAN": (loop(*GAN_STEP, before=f"{GAN}\nmaker, critic = for_body, for_head"), {"zero-gradient"}),
    "a closure": (
        loop(
            "def closure():",
            f"    optimizer.zero_grad(); {FIT}; fit.backward()",
            "    return fit",
            "optimizer.step(closure)",
            before="optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=3)",
        ),
        set(),
    ),
    "a corrected value": (training(FIT, "(fit + (out.abs().mean() - fit).detach()).backward()"), set()),
    "an earlier loss in the total": (
        training(FIT, "fit.backward()", "(model(data).mean() + fit.item()).backward()"),
        set(),
    ),
    "sparse gradients": (
        training(
            "table(torch.tensor([1])).sum().backward()",
            before="table = nn.Embedding(999, 4, sparse=True)\noptimizer = torch.optim.SparseAdam(table.parameters())",
        ),
        set(),
    ),
    "a reentrant checkpoint": (
        training(
            "torch.utils.checkpoint.checkpoint(model, x, use_reentrant=True).sum().backward()",
            before=f"import torch.utils.checkpoint\n{SGD}",
        ),
        set(),
    ),
    **{
        f"skipped steps, {'fused' * fused}": (
            loop(
                "optimizer.zero_grad()",
                "with torch.autocast('cpu', torch.float16): out = model(data)",
                "scaler.scale(out.float().square().mean()).backward()",
                f"scaler.unscale_(optimizer); {CLIP}; scaler.step(optimizer); scaler.update()",
                before=f"optimizer = torch.optim.AdamW(model.parameters(), fused={fused})\n"
                f"scaler = torch.amp.GradScaler('cpu', init_scale=2.0**{power})",
                steps=12,
            ),
            states,
        )
        for fused, power, states in ((False, 22, set()), (True, 22, set()))
    },
    "every step skipped": (
        loop(
            "optimizer.zero_grad()",
            SCALED.replace("data", "data / 0"),
            "scaler.step(optimizer); scaler.update()",
            before=SCALER,
        ),
        {"skipped"},
    ),
}

# Each has no finding when `--steps` ends it before its second epoch, and these states beside "training".
WAITING = {
    "an optimizer": (
        loop(f"model.zero_grad(); {PLAIN}; for_body.step()", "if step > 50: for_head.step()", before=GAN, steps=99),
        {"never-stepped"},
    ),
    **{
        f"a schedule from {start}": (
            training(
                "model(data.bfloat16()).sum().backward()",
                "if step > 50: plan.step()",
                before=f"model.bfloat16()\n{SGD}\n"
                f"plan = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: epoch + {start})",
                steps=99,
            ),
            {"warming-up"},
        )
        for start in (0, 1e-6)
    },
}

# With `--steps 3`, each ends in the pass of this number, with these findings.
LONG = {
    "a model for each episode": (
        loop(f"if step % 2 == 0: model = Net(); {SGD}", "model.zero_grad()", PLAIN, "optimizer.step()", steps=99),
        2,
        [],
    ),
    "clients in turn": (
        loop(
            f"model = clients[step % 2]; {SGD}",
            "model.zero_grad()",
            PLAIN,
            "optimizer.step()",
            before="clients = [Net(), Net()]",
            steps=99,
        ),
        2,
        [],
    ),
    "updates by hand": (loop("model.zero_grad()", PLAIN, BY_HAND, before="", steps=99), 3, []),
    "no step": (
        loop("model.zero_grad()", PLAIN, before=SGD.replace("optimizer =", "idle ="), steps=99),
        20,
        ["IPL603"],
    ),
    "every step skipped": (NORMAL["every step skipped"][0].replace("range(4)", "range(99)"), 20, ["IPL603"]),
    "accumulation": (loop(PLAIN, "if step % 25 == 24: optimizer.step(); optimizer.zero_grad()", steps=99), 74, []),
    "no accumulation": (
        loop("optimizer.zero_grad()", PLAIN, "if step % 25 == 24: optimizer.step()", steps=99),
        74,
        ["IPL604"],
    ),
}
