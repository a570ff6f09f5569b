"""On random chains of ops, sizes, dtypes and the choice between a view and a copy are torch's."""

import os
import random
from types import SimpleNamespace

import pytest
import torch

from inplace_lint.entries.candidates import Entry
from inplace_lint.entries.run import Runner
from inplace_lint.facts.graph import Graph
from inplace_lint.limits import Limits
from inplace_lint.ops import autocast, table
from inplace_lint.ops.recipes import recipe
from inplace_lint.syntax.parse import parse
from inplace_lint.tape import dtypes, graph, sizes
from inplace_lint.torchmodel.summaries.library import Library, Reuse, Shared
from tools.op_table.expressions import call_source, layer_source
from tools.op_table.probe import STALE, evaluate, flatten, raises

pytestmark = pytest.mark.filterwarnings("ignore")

CHAINS = int(os.environ.get("INPLACE_LINT_CHAINS", "150"))
HEADER = "import torch\nfrom torch import nn\nfrom einops import rearrange, repeat\n"
ALONE = SimpleNamespace(
    module=lambda *_: None, bindings=lambda *_: (), resolve=lambda *_: None, submodule=lambda *_: None
)


def tape_of(lines):
    module = parse(HEADER + "\n".join(lines)).module
    outcome = Runner("main.py", module, ALONE, Library(Shared(), Graph(ALONE), Limits().times(100))).run(
        Entry(module, "script"), Reuse.NONE
    )
    assert outcome.failure is None, outcome.failure
    return outcome.tape


def run(lines):
    scope = {}
    exec(HEADER + "\n".join(lines), scope)
    return scope


def regrouped(rng, shape):
    at = rng.randrange(len(shape))
    if shape[at] % 2 == 0 and shape[at] > 2 and rng.random() < 0.5:
        shape = [*shape[:at], 2, shape[at] // 2, *shape[at + 1 :]]
    elif at:
        shape = [*shape[: at - 1], shape[at - 1] * shape[at], *shape[at + 1 :]]
    return [-1 if place == at - 1 and rng.random() < 0.5 else size for place, size in enumerate(shape)]


def step(rng, shape):
    rank = len(shape)
    first, second, order = rng.randrange(rank), rng.randrange(rank), rng.sample(range(rank), rank)
    return rng.choice([
        f".transpose({first}, {second - rank})", f".permute({order})", f".movedim({first}, {second})",
        f".reshape({regrouped(rng, list(shape))})", f".reshape({regrouped(rng, list(shape))})",
        f".flatten({min(first, second)}, {max(first, second)})", f".unsqueeze({first})", ".contiguous()",
        f"[{':, ' * first}1:]", f"[{':, ' * first}0]", "[..., :1]", f".narrow({first}, 0, {(shape[first] + 1) // 2})",
        ".relu()", ".clone()", ".softmax(-1)", f".sum({first}, keepdim=True)", ".double()", ".float()",
        ".to(torch.float16)",
    ])  # fmt: skip


def chain(rng):
    source = f"torch.rand({[rng.choice([1, 4, 6, 6, 10]) for _ in range(rng.randint(2, 4))]})"
    for _ in range(rng.randint(1, 4)):
        longer = source + step(rng, evaluate(source).shape)
        if (result := evaluate(longer)).dim() and result.numel():
            source = longer
    return source


def test_views_sizes_and_dtypes_are_torchs():
    rng, cases = random.Random(0), []
    for source in (chain(rng) for _ in range(CHAINS)):
        shape = evaluate(source).shape
        cases.append((source, rng.choice([f".reshape({regrouped(rng, list(shape))})"] * 3 + [step(rng, shape)])))
    writes = tape_of([f"x = {source}; x.add_(0); x{last}.add_(0)" for source, last in cases]).writes
    assert len(writes) == 2 * len(cases)
    wrong = []
    for (source, last), before, after in zip(cases, writes[::2], writes[1::2], strict=True):
        x = evaluate(source)
        y, known = evaluate(f"x{last}", x=x), sizes.sizes_of(after.tensor)
        assert len(known) == y.dim(), source + last
        assert all(it == real for it, real in zip(known, y.shape, strict=True) if isinstance(it, int)), source + last
        assert f"torch.{dtypes.dtype_of(after.tensor)}" == str(y.dtype), source + last
        if (before.tensor.storage is after.tensor.storage) != (x.untyped_storage() is y.untyped_storage()):
            wrong.append(source + last)
    assert not wrong


PROJECTED = "h = nn.Linear(4, 6)(torch.rand(2, 5, 4))"
HEADS = f"{PROJECTED}.view(2, 5, 3, 2).transpose(1, 2)"


@pytest.mark.parametrize(
    ("setup", "use"),
    [
        (PROJECTED, "nn.Linear(6, 3)(h)"),
        (f"{PROJECTED}[..., :3]", "nn.Linear(3, 3)(h)"),
        (f"{PROJECTED}[:, 1:]", "nn.Linear(6, 3)(h)"),
        (f"{PROJECTED}.transpose(1, 2)", "nn.Linear(5, 3)(h)"),
        (f"{PROJECTED}.transpose(1, 2)", "h @ h.mT"),
        (HEADS, "h @ h.transpose(-1, -2)"),
        (f"{HEADS}.contiguous()", "h @ h.transpose(-1, -2)"),
        (HEADS, "torch.einsum('bhid,bhjd->bhij', h, h)"),
        (f"{HEADS}.contiguous()", "torch.einsum('bhid,bhjd->bhij', h, h)"),
        (PROJECTED, "torch.einsum('bnd,bnd->bn', h, h)"),
        (PROJECTED, "torch.einsum('bnd,bme->bnme', h, h[:, 1:] + 1)"),
        (PROJECTED, "torch.einsum('bnd,bnd->nbd', h, h)"),
        (PROJECTED, "torch.einsum('bnd,cne->bdce', h, h)"),
    ],
)
def test_products_save_an_operand_only_if_they_need_not_copy_it(setup, use):
    lines = [setup, f"out = {use}", "h.add_(1)"]
    assert bool(tape_of(lines).writes[-1].clobbers) == raises(run(lines)["out"].sum().backward, STALE)


@pytest.mark.parametrize(
    ("setup", "view"),
    [
        (PROJECTED, "rearrange(h, 'b n (h d) -> (b h) n d', h=2)"),
        (PROJECTED, "rearrange(h, 'b n (h d) -> b h n d', h=2)"),
        (PROJECTED, "rearrange(h, 'b n d -> (b n) () d')"),
        (PROJECTED, "rearrange(h, '... (h d) -> h ... d', h=2)"),
        (f"{PROJECTED}[:1]", "rearrange(h, 'b n (h d) -> (b h) n d', h=2)"),
        (f"{PROJECTED}[:, 1:]", "rearrange(h, 'b n d -> (b n) d')"),
        (HEADS, "rearrange(h, 'b h n d -> b n (h d)')"),
        (HEADS, "rearrange(h, 'b h n d -> b h (n d)')"),
        (PROJECTED, "repeat(h, 'b n d -> 1 b n d')"),
        (PROJECTED, "torch.einsum('bnd->bdn', h)"),
        (PROJECTED, "torch.einsum('bnd->bn', h)"),
        (PROJECTED, "h[h.sum(-1).argmin() // 5]"),
        (PROJECTED, "h[torch.tensor(1)]"),
        (PROJECTED, "h[torch.tensor([1])]"),
        (PROJECTED, "h.real"),
        (PROJECTED, "torch.asarray(h)"),
        (f"{PROJECTED}.argmax(-1)", "h.long()"),
        (f"{PROJECTED}.half()", "h.float()"),
        (f"{HEADS}; h = nn.functional.scaled_dot_product_attention(h, h, h)", "h.transpose(1, 2).reshape(2, 5, 6)"),
        (f"{HEADS}; h = torch.einsum('bhid,bhjd->bihj', h, h)", "h.flatten(2)"),
        ("h = nn.LSTM(4, 6, batch_first=True)(torch.rand(2, 5, 4))[0]", "h.reshape(-1, 6)"),
        ("h = nn.Conv2d(3, 3, 1)(torch.rand(2, 4, 5, 3).permute(0, 3, 1, 2))", "h.flatten(1)"),
    ],
)
def test_results_share_a_storage_when_torchs_do(setup, view):
    lines = [setup, f"v = {view}"]
    first, second = tape_of([*lines, "h.add_(0); v.add_(0)"]).writes
    scope = run(lines)
    is_shared = scope["h"].untyped_storage() is scope["v"].untyped_storage()
    assert (first.tensor.storage is second.tensor.storage) == is_shared


@pytest.mark.parametrize(
    ("source", "is_guess"),
    [
        ("x.reshape(2, -1)", True),
        ("x.exp().flatten(1)", True),
        ("x.contiguous()", True),
        ("x.float()", True),
        ("rearrange(x, 'b n (h d) -> (b h) n d', h=2)", True),
        ("x.view(2, -1)", False),
        ("nn.Linear(4, 4)(x).reshape(2, -1).float().contiguous()", False),
    ],
)
def test_a_view_is_a_guess_where_unseen_strides_or_dtypes_decide(source, is_guess):
    write = tape_of(["x = load(); x.dim()", f"{source}.add_(1)"]).writes[-1]
    assert bool(graph.guessed_aliases(write.tensor)) == is_guess


def test_autocast_runs_each_op_in_the_listed_precision():
    checked = 0
    for name in table.names():
        row, wanted = table.row(name), autocast.precision_of(name, "cpu")
        call = recipe(name, row.forms[-1])
        if wanted is None or name.endswith("_") or any(word in name for word in ("GRU", "RNN", "LSTM", "lstm", "gru")):
            continue
        source = call_source(call, layer_source(call, name) if row.layer else name, {})
        if wanted == "float32":
            source = source.replace(".uniform_(0.1, 0.9)", ".uniform_(0.1, 0.9).bfloat16()")
        with torch.autocast("cpu"):
            result = flatten(evaluate(source))[0]
        assert result.dtype == (torch.bfloat16 if wanted == "half" else torch.float32), name
        checked += 1
    assert checked > 50
