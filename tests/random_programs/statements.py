"""The statements of a forward pass: everyday ops, aliases, writes in every spelling, and control flow."""

from __future__ import annotations

from .scope import Scope, Variable, indent
from .table_calls import table_call

UNARY = (
    "torch.relu({a})", "{a}.sigmoid()", "torch.tanh({a})", "F.gelu({a})", "F.softmax({a}, dim=1)", "{a} * 2",
    "{a} + 1", "1 - {a}", "-{a}", "{a} ** 2", "{a} / 3", "{a}.clone()", "F.leaky_relu({a}, 0.2)", "{a}.clamp(min=0)",
    "F.dropout({a}, 0.1)", "{a} - {a}.mean()", "{a} / {a}.norm()", "F.normalize({a})", "{a}[[1, 0, 3, 2]]",
    "{a}.masked_fill({a} < 0, 0.0)", "{a} - {a}.max(dim=1, keepdim=True)[0]",
)  # fmt: skip
BINARY = (
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} / {b}", "{a} @ {b}", "torch.cat([{a}[:2], {b}[2:]])",
    "torch.where({a} > 0, {a}, {b})", "torch.stack([{a}, {b}]).sum(0)", "torch.einsum('ij,jk->ik', {a}, {b})",
)  # fmt: skip
ALIASES = (
    "{a}", "{a}.view(4, 4)", "{a}.t()", "{a}.T", "{a}[:]", "{a}[None][0]", "{a}.detach()", "{a}.float()",
    "{a}.to('cpu')", "{a}.permute(1, 0)", "{a}.unsqueeze(0).squeeze(0)", "{a}.reshape(4, 4)", "{a}.contiguous()",
)  # fmt: skip
# Whether these alias, save or cut depends on strides, dtypes or torch's machinery.
IDIOMS = (
    "{a}.t().reshape(16).view(4, 4)", "{a}.t().flatten().view(4, 4)", "{a}.t().contiguous()",
    "{a}.t().t().contiguous()", "{a}.double().float()",
    "{a}.to(torch.float32)", "torch.einsum('ij->ji', {a})", "{a}[None][torch.tensor(0)]",
    "checkpoint(torch.tanh, {a}, use_reentrant=False)", "checkpoint(torch.tanh, {a}, use_reentrant=True)",
    "functools.partial(F.relu, inplace=True)({a})", "operator.methodcaller('detach')({a})",
    "next(map(torch.Tensor.detach, [{a}]))", "torch.func.vmap(torch.tanh)({a})", "{a}.long().float()",
)  # fmt: skip
WRITES_TO_ANY_SHAPE = (
    "{a} += 1", "{a} -= 0.5", "{a} *= 2", "{a} /= 2", "{a}.add_(1)", "{a}.mul_(0.5)", "{a}.clamp_(min=0)",
    "{a}.relu_()", "torch.sigmoid_({a})", "F.relu({a}, inplace=True)", "F.leaky_relu({a}, 0.1, True)",
    "{a}.detach().mul_(2)", "{a}.data.mul_(2)", "{a}[...] = 0.5",
)  # fmt: skip
WRITES_TO_SQUARE = (
    "{a} += {b}", "{a} -= {b}", "{a} *= {b}", "{a} /= {b}", "{a} **= 2", "{a} *= {a}", "{a} /= {a}.sum()",
    "{a} *= {a}.sigmoid()", "{a}[0] = 0", "{a}[:, 0] = {b}[:, 0]", "{a}[:, :2] += {b}[:, :2]", "{a}[1] *= {b}[1]",
    "{a}[:, 0] = {a}[:, 0] * {b}[0]", "{a}[{b} > 0.5] = 0", "{a}[[0, 2]] += 1", "{a}.copy_({b})",
    "{a}.add_({b}, alpha=0.1)", "{a}.masked_fill_({b} > 0.5, 0.0)", "{a}.t().mul_({b})", "{a}[0].zero_()",
)  # fmt: skip
LAYERS = (
    "nn.Linear(4, 4)",
    "nn.Linear(4, 4, bias=False)",
    "nn.Conv1d(4, 4, 1)",
    "nn.BatchNorm1d(4)",
    "nn.LayerNorm(4)",
)
ACTIVATIONS = (
    "nn.ReLU()", "nn.Tanh()", "nn.GELU()", "nn.Identity()", "nn.Dropout(0.1)", "nn.ReLU(inplace=True)", "nn.ReLU(True)",
    "nn.LeakyReLU(0.2, inplace=True)", "nn.SiLU(inplace=True)", "nn.Dropout(0.1, inplace=True)",
)  # fmt: skip
FLAGS = ("USE_A", "USE_B")
MAX_DEPTH = 2


def body(scope: Scope, count: int) -> None:
    for _ in range(count):
        kinds = FLAT | NESTED if scope.depth < MAX_DEPTH else FLAT
        scope.random.choices(list(kinds), list(kinds.values()))[0](scope)


def condition(scope: Scope) -> str:
    """A test that is known statically, or one of an environment flag, which the oracle tries both ways."""
    if scope.conditions and scope.chance(0.5):
        return scope.random.choice(scope.conditions)
    flag = scope.random.choice(FLAGS)
    scope.draft.flags.add(flag)
    return scope.random.choice((flag, flag, f"not {flag}"))


def _fresh_expression(scope: Scope) -> str:
    return scope.random.choice(UNARY + BINARY).format(a=scope.square().name, b=scope.square().name)


def compute(scope: Scope) -> None:
    scope.bind(_fresh_expression(scope))


def rebind(scope: Scope) -> None:
    """Give an old name a new tensor, which is how values leave branches and cross the passes of a loop."""
    target = scope.square()
    if target.name.isidentifier():
        scope.emit(f"{target.name} = {_fresh_expression(scope)}")


def alias(scope: Scope) -> None:
    source = scope.square()
    scope.bind(scope.random.choice(ALIASES).format(a=source.name), source)


def idiom(scope: Scope) -> None:
    source = scope.square()
    scope.bind(scope.random.choice(IDIOMS).format(a=source.name), source)


def under_autocast(scope: Scope) -> None:
    first, second = scope.square(), scope.square()
    with scope.block("with torch.autocast('cpu'):", keeps_names=True) as inner:
        inner.bind(f"({first.name} @ {second.name}).float()")


def pieces(scope: Scope) -> None:
    source = scope.square()
    names = [scope.draft.name("t"), scope.draft.name("t")]
    split = scope.random.choice(("{a}.chunk(2)", "torch.split({a}, 2)", "{a}[:2], {a}[2:]", "{a}.tensor_split(2)"))
    scope.emit(f"{', '.join(names)} = {split.format(a=source.name)}")
    for name in names:
        scope.declare(name, source, shape=(2, 4))
    if scope.chance(0.4):
        write(scope)
    scope.bind(f"torch.cat([{names[1]}, {names[0]}.tanh()])")


def write(scope: Scope) -> None:
    target = scope.any()
    if target.dtype != "float32":
        scope.emit(f"{target.name}.zero_()")
    elif target.is_square and scope.chance(0.6):
        template = scope.random.choice(WRITES_TO_SQUARE)
        operand = scope.square_apart_from(target).name if "{b}" in template else ""
        scope.emit(template.format(a=target.name, b=operand))
    else:
        scope.emit(scope.random.choice(WRITES_TO_ANY_SHAPE).format(a=target.name))


def layer(scope: Scope) -> None:
    if scope.setup is None:
        return
    stack = [scope.random.choice(each) for each in (LAYERS, ACTIVATIONS, LAYERS + ACTIVATIONS)]
    source = scope.square()
    match scope.random.randrange(6):
        case 0 | 1:
            scope.bind(f"{scope.member('layer', stack[0])}({source.name})")
        case 2:
            scope.bind(f"{scope.member('act', stack[1])}({source.name})", source)
        case 3 | 4:
            scope.bind(f"{scope.member('stack', f'nn.Sequential({_joined(stack)})')}({source.name})")
        case _:
            layers, each = scope.member("layers", f"nn.ModuleList([{_joined(stack)}])"), scope.draft.name("layer")
            carried = scope.bind(source.name, source)
            scope.lines += [f"for {each} in {layers}:", f"    {carried.name} = {each}({carried.name})"]


def weight(scope: Scope) -> None:
    if scope.setup is not None:
        operand = scope.square().name
        name = scope.declare(scope.member("weight", "nn.Parameter(torch.rand(4, 4))")).name
        scope.bind(f"{operand} {scope.random.choice('+*@')} {name}")


def branch(scope: Scope) -> None:
    with scope.block(f"if {condition(scope)}:") as arm:
        _effects(arm)
    if scope.chance(0.4):
        with scope.block("else:") as arm:
            _effects(arm)


def loop(scope: Scope) -> None:
    index = scope.draft.name("i")
    with scope.block(f"for {index} in range({scope.random.randint(2, 3)}):") as each_pass:
        each_pass.conditions += (f"{index} == 0", f"{index} > 0")
        _effects(each_pass)


def collect(scope: Scope) -> None:
    """Gather tensors in a list or a dict, and use them from there."""
    first, second = scope.square(), scope.square()
    box = scope.draft.name("box")
    if scope.chance(0.5):
        scope.lines += [f"{box} = [{first.name}]", f"{box}.append({second.name})"]
        whole, item = box, f"{box}[-1]"
    else:
        scope.emit(f"{box} = {{'first': {first.name}, 'second': {second.name}}}")
        whole, item = f"{box}.values()", f"{box}['second']"
    scope.bind(f"sum(each.tanh() for each in {whole})")
    scope.bind(item, second)


def without_grad(scope: Scope) -> None:
    with scope.block("with torch.no_grad():") as inner:
        target = inner.square()
        if inner.chance(0.25):
            inner.emit(f"torch.add({inner.square_apart_from(target).name}, 1, out={target.name})")
        elif inner.chance(0.5):
            write(inner)
        name = scope.draft.name("t")
        inner.emit(f"{name} = {_fresh_expression(inner)}")
    scope.declare(name)


def helper(scope: Scope) -> None:
    """Define a function, and call it here."""
    name, shared = scope.draft.name("helper"), frozenset({"arguments"})
    inner = Scope(
        scope.draft, [Variable("b", shared), Variable("a", shared)], conditions=("flag",), depth=scope.depth + 1
    )
    body(inner, scope.random.randint(1, 3))
    scope.draft.definitions.append(
        [f"def {name}(a, b, flag=False):", *indent([*inner.lines, f"return {inner.square().name}"])]
    )
    first, second = scope.square(), scope.square()
    scope.bind(f"{name}({first.name}, {second.name}{scope.random.choice(('', ', flag=True'))})", first, second)


def _effects(scope: Scope) -> None:
    """The body of a branch or loop, ending in something that outlives it."""
    outer = scope.square()
    body(scope, scope.random.randint(0, 2))
    if scope.chance(0.3) or not outer.name.isidentifier():
        write(scope)
    else:
        scope.emit(f"{outer.name} = {_fresh_expression(scope)}")


def _joined(items: list[str]) -> str:
    return ", ".join(items)


FLAT = {table_call: 30, compute: 14, layer: 14, alias: 7, write: 18, rebind: 4, weight: 3, pieces: 2, collect: 2}
FLAT |= {idiom: 8, under_autocast: 1}
NESTED = {branch: 6, loop: 4, without_grad: 2, helper: 4}
