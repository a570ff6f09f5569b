"""Dotted names from outside the project: implemented natively, in the op table, in `models/`, or unknown."""

from __future__ import annotations

import math
import re
import sys
from functools import cache, lru_cache, partial
from importlib.resources import files

from inplace_lint import conventions
from inplace_lint.facts.scan import facts_of
from inplace_lint.interp import calls, imports, registry, scopes
from inplace_lint.interp.values import Args, Class, Dict, Scope, Unknown, Value, is_number
from inplace_lint.ops import spellings, table
from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.operands import ABSENT, External
from inplace_lint.torchmodel import duck_typing, foreign, guesses, layers, ops, tensors, training
from inplace_lint.torchmodel.state import TorchMachine, role

_MODELS = files("inplace_lint.torchmodel") / "models"  # a compiled module has no true `__file__`
# A model defines the names of a package by their last part, wherever the package exports them.
_MODEL_OF_PACKAGE = {
    "torch.distributions": "distributions",
    "torch.func": "func",
    "torch.autograd.functional": "func",
    "torch.nn.utils.stateless": "func",
    "functorch": "func",
    "torch.utils._pytree": "trees",
    "optree": "trees",
    "tree": "trees",
    "lightning_utilities": "trees",
    "torch.nn.utils.parametrize": "parametrize",
    "torch.nn.utils.parametrizations": "parametrize",
    "torch.nn.utils": "weight_hooks",
    "torch": "torch",
    "torchvision.transforms": "transforms",
    "lightning": "lightning",
    "pytorch_lightning": "lightning",
    "lightning_fabric": "lightning",
    "accelerate": "accelerate",
    "mmcv": "mmcv",
    **dict.fromkeys(("mmengine", "mmdet", "mmdet3d", "mmseg", "mmpose", "mmpretrain", "mmcls"), "mmcv"),
    "fvcore.common.registry": "mmcv",
    "detectron2.utils.registry": "mmcv",
    "transformers": "transformers",
    "peft": "peft",
    "trl": "trl",
    "deepspeed": "deepspeed",
    "megatron.core": "megatron",
    "taichi": "taichi",
    "torch_geometric": "geometric",
    "hydra.utils": "hydra",
    "einops.layers": "einops",
    "apex.amp": "apex",
    "argparse": "stdlib",
    "types": "stdlib",
    "collections": "stdlib",
    "contextlib": "stdlib",
    "functools": "stdlib",
    "itertools": "stdlib",
    "operator": "stdlib",
    "weakref": "stdlib",
}
_PRETRAINED_MODEL = re.compile(r"transformers\.(\w+\.)*\w+(Model|(?<!Collator)For[A-Z]\w+)(\.from_\w+)?")
# No gradient passes through these packages.
_GIVING_SCALARS = frozenset(("math", "os", "time", "statistics", "decimal", "fractions"))
_GIVING_DATA = frozenset(("numpy", "random", "json", "pickle", "scipy", "sklearn", "skimage", "pandas", "cv2", "PIL"))
_ACTIVATIONS = (
    "ReLU", "ReLU6", "LeakyReLU", "PReLU", "RReLU", "ELU", "SELU", "CELU", "GELU", "SiLU", "Mish", "GLU", "Sigmoid",
    "LogSigmoid", "Tanh", "Hardtanh", "Hardsigmoid", "Hardswish", "Softplus", "Softsign", "Softmax", "LogSoftmax",
)  # fmt: skip
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^torch\.nn\.(modules(\.[a-z_]+)?|parameter)\.(?=_?[A-Z])", "torch.nn."),
        (r"^torch\.optim\.[a-z_]+\.(?=[A-Z])(?<!lr_scheduler\.)(?<!swa_utils\.)", "torch.optim."),
        (r"^torch\.autograd\.(function|variable)\.", "torch.autograd."),
        (r"^torch\.autograd\.(grad_mode\.)?(?=no_grad|enable_grad|set_grad_enabled|inference_mode)", "torch."),
        (r"^torch\.functional\.F\b", "torch.nn.functional"),
        (r"^torch\.Tensor\.", "Tensor."),
        (r"^torch\.vmap$", "torch.func.vmap"),
        (r"^builtins\.", ""),
    )
]
_CONSTANTS: dict[str, Value] = {
    **{f"{module}.{name}": getattr(math, name) for module in ("math", "numpy", "torch") for name in ("pi", "e", "inf")},
    "numpy.newaxis": None,
    "sys.float_info.epsilon": sys.float_info.epsilon,
    # The imports under it are the only static account of a lazily loaded package.
    "typing.TYPE_CHECKING": True,
}


@cache
def _canonical(name: str) -> str:
    for pattern, replacement in _SPELLINGS:
        name = pattern.sub(replacement, name)
    return name


@cache
def _model_module(model: str) -> ir.Module:
    from inplace_lint.syntax.parse import parse  # keeps libcst out of runs that need no model

    return parse((_MODELS / f"{model}.model").read_text(encoding="utf-8")).module


@cache
def _model_names(model: str) -> frozenset[str]:
    text = (_MODELS / f"{model}.model").read_text(encoding="utf-8")
    return frozenset("".join(groups) for groups in re.findall(r"^(?:(?:class|def) (\w+)|(\w+) = )", text, re.M))


@cache
def _model_defining(name: str) -> str | None:
    if table.row(name):  # `torch.trace` is not `torch.jit.trace`
        return None
    model = next((model for package, model in _MODEL_OF_PACKAGE.items() if name.startswith(package + ".")), None)
    return model if model and name.rpartition(".")[2] in _model_names(model) else None


def model_member(m: TorchMachine, model: str, name: str) -> Value:
    scope = m.modules.get(model)
    if scope is None:
        pending = bindings.statements_by_name(_model_module(model))
        scope = m.modules[model] = Scope(model, kind="module", pending=pending, is_model=True)
    return scopes.member(m, scope, name)


def is_modelled(name: str) -> bool:
    name = _canonical(name)
    return bool(name in registry.FUNCTIONS or name in registry.CLASSES or table.row(name) or _model_defining(name))


def may_write(name: str) -> bool:
    """Whether a library's layer is modelled by code with a write in it, as mmcv's `ConvModule` is."""
    model = _model_defining(_canonical(name))
    return model is not None and model not in ("torch", "stdlib") and _has_write(model, name.rpartition(".")[2])


@cache
def _has_write(model: str, name: str) -> bool:
    definitions = bindings.statements_by_name(_model_module(model))[name]
    functions = (node for it in definitions for node in walk(it) if isinstance(node, ir.Function))
    return any(suspect.kind in ("write", "flag") for function in functions for suspect in facts_of(function).live)


def prefers_model(name: str) -> bool:
    """PyG generates the code of `propagate` at run time, so its own source does not show what it calls."""
    return name.endswith(".MessagePassing") and _model_defining(name) is not None


def named(m: TorchMachine, name: str) -> Value:
    if (value := _in_every_project(name)) is not ABSENT:
        return value
    name = _canonical(name)
    if (model := _model_defining(name)) and (found := model_member(m, model, name.rpartition(".")[2])) is not ABSENT:
        return found
    if (cls := known_class(name)) is not None:
        return cls
    installed = imports.installed_member(m, name) if _has_no_model(name) else ABSENT
    return External(name) if installed is ABSENT else installed


@lru_cache(maxsize=4096)
def _in_every_project(name: str) -> Value:
    """ABSENT if a name's value needs a model's code to be run, or a package to be read."""
    name = _canonical(name)
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name in registry.FUNCTIONS:
        return External(name)
    return ABSENT if _model_defining(name) or _has_no_model(name) else known_class(name) or External(name)


@cache
def _has_no_model(name: str) -> bool:
    packages = (*_MODEL_OF_PACKAGE, *_GIVING_DATA, "einops")
    return not any(f"{name}.".startswith(f"{package}.") for package in packages)


def members(m: TorchMachine, module: str) -> Value:
    """Programs search torch's module of activations for one that a string names."""
    if module != "torch.nn.modules.activation":
        return External(f"{module}.__dict__")
    return Dict({name: named(m, f"torch.nn.{name}") for name in _ACTIVATIONS}, m.path)


def known_class(name: str) -> Class | None:
    return registry.CLASSES.get(name) or layers.torch_class(name)


def call_external(m: TorchMachine, callee: External, args: Args) -> Value:
    name = callee.name
    if (native := registry.FUNCTIONS.get(name)) is not None:
        return guesses.noted(m, name, args, lambda: native(m, args)) if name.startswith("einops.") else native(m, args)
    if name.startswith("Tensor.") and tensors.is_method(method := name.removeprefix("Tensor.")) and args.positional:
        return m.fork(args.get(0), partial(_call_unbound, m, method, args.after(1)))
    if (row := table.row(name)) is not None:
        return ops.call_row(m, row, args)
    if name in registry.CLASSES:
        return calls.call(m, registry.CLASSES[name], args)
    if name.startswith("torch.nn.init.") and "calculate" not in name:
        return ops.initialise(m, args)
    if name.startswith("torch._foreach_"):
        return ops.for_each_tensor(m, name.removeprefix("torch._foreach_"), args)
    if (spelling := spellings.spelling(name)) and (value := foreign.call(m, spelling, args)) is not ABSENT:
        return value
    package, _, function = name.partition(".")
    is_of_a_number = package == "numpy" and len(args.positional) == 1 and is_number(args.get(0))
    if is_of_a_number and (scalar := registry.FUNCTIONS.get(f"math.{function}")):
        return scalar(m, args)
    if (package in _GIVING_SCALARS or package in _GIVING_DATA) and not conventions.PREDICATE.search(name):
        return Unknown(scalar=package in _GIVING_SCALARS, cut=training.cut_in(args.positional))
    result = duck_typing.opaque_call(m, args)
    if conventions.PREDICATE.search(name):
        result.known = m.externals.derive((name, *args.positional))
    elif conventions.LAYER_CLASS.search(name):
        role(result).is_layer = True
        duck_typing.weights_of(m, result, is_certain=False)
    elif m.managed_depth and _PRETRAINED_MODEL.fullmatch(name):
        role(result).is_module = True
    elif m.managed_depth and not conventions.HAS_WEIGHTS.search(name):
        role(result).may_lack_weights = True
    return result


def _call_unbound(m: TorchMachine, method: str, args: Args, receiver: Value) -> Value:
    return tensors.call_method(m, receiver, method, args) if isinstance(receiver, (Tensor, Unknown)) else Unknown()
