"""Entry points that build a class as a config file does."""

from __future__ import annotations

from collections.abc import Sequence

from inplace_lint.interp import calls, imports
from inplace_lint.interp.values import Dict, Seq, Unknown, Value
from inplace_lint.limits import Limits
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Configuration
from inplace_lint.tape.guards import NEVER
from inplace_lint.tape.operands import LITERALS
from inplace_lint.torchmodel import externals
from inplace_lint.torchmodel.state import TorchMachine


def chosen(configurations: list[Configuration], name: str, limits: Limits) -> list[Configuration]:
    """Those of a class that each bring in the most other classes."""
    own = [it for it in configurations if it.classes[0] == name]
    picked: list[Configuration] = []
    seen = {name}
    while len(picked) < limits.configurations and (own := [it for it in own if not seen.issuperset(it.classes)]):
        picked.append(max(own, key=lambda it: len(set(it.classes) - seen)))
        seen.update(picked[-1].classes)
    return picked


def arguments(m: TorchMachine, configuration: Configuration, params: Sequence[ir.Param]) -> dict[str, Value]:
    """Hydra and Lightning build the inner objects themselves. Other schemes hand the class its part of the data."""
    m.tape.defaults[NEVER] = f"it is built from {configuration.path}"
    for path in configuration.modules:  # so that a search of a registry begins with them
        imports.module_scope(m, path)
    data = _as_hydra(configuration.arguments)
    assert isinstance(data, dict)
    build = externals.named(m, "hydra.utils.instantiate")
    given: dict[str, Value] = {}
    names = (param.name for param in params if param.kind == "positional")
    positional = data["_args_"] if isinstance(data.get("_args_"), list) else ()
    for name, part in (*zip(names, positional, strict=False), *data.items()):
        if isinstance(name, str) and not (name.startswith("_") and name.endswith("_")):
            is_built = data.get("_recursive_") is not False and _has_target(part)
            given[name] = calls.call_with(m, build, _value(part)) if is_built else _value(part)
    return given


def _as_hydra(data: object) -> object:
    match data:
        case {"class_path": str(path)} if isinstance(data, dict):
            given = _as_hydra(data.get("init_args"))
            # An optimizer or a scheduler can only be made later, from the weights.
            return {**(given if isinstance(given, dict) else {}), "_target_": path, "_partial_": ".optim." in path}
        case dict():
            return {key: _as_hydra(value) for key, value in data.items()}
        case list():
            return [_as_hydra(item) for item in data]
    return data


def _has_target(data: object) -> bool:
    if isinstance(data, dict):
        return "_target_" in data or any(map(_has_target, data.values()))
    return isinstance(data, list) and any(map(_has_target, data))


def _value(data: object) -> Value:
    if isinstance(data, dict):
        return Dict({key: _value(value) for key, value in data.items()}, has_attributes=True)
    if isinstance(data, (list, tuple)):
        return Seq("list" if isinstance(data, list) else "tuple", [_value(item) for item in data])
    return data if isinstance(data, LITERALS) else Unknown()
