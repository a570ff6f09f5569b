"""The classes of `torch.nn`, made from their rows in the op table."""

from __future__ import annotations

from functools import cache

from inplace_lint.interp import attributes, calls, conditions, registry
from inplace_lint.interp.values import Args, Class, Descriptor, Instance, Native, Value
from inplace_lint.ops import table
from inplace_lint.ops.schema import Layer, Row
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import ABSENT, Choice
from inplace_lint.torchmodel import modules, ops, record
from inplace_lint.torchmodel.state import TorchMachine

# Private bases that code tests with `isinstance`.
_FAMILIES = {"BatchNorm": "_BatchNorm", "Conv": "_ConvNd", "Dropout": "_DropoutNd", "InstanceNorm": "_InstanceNorm"}
for _name in ("_Loss", "_WeightedLoss", *_FAMILIES.values()):
    registry.known_class(f"torch.nn.{_name}", modules.MODULE)


@cache
def torch_class(name: str) -> Class | None:
    row = table.row(name)
    if row is None or row.layer is None:
        return None
    layer = row.layer
    family = next((base for word, base in _FAMILIES.items() if word in name), None)
    cls = registry.external_class(name, registry.CLASSES[f"torch.nn.{family}"] if family else modules.MODULE)
    modules.method(cls, "__init__")(lambda m, instance, args: _initialise(m, instance, row, layer, args))
    modules.method(cls, "forward")(lambda m, instance, args: _forward(m, instance, row, layer, args))
    modules.method(cls, "flatten_parameters")(lambda *_: None)
    modules.method(cls, "reset_parameters")(lambda m, instance, _: _reset(m, instance, layer))
    if name == "torch.nn.SyncBatchNorm":
        cls.natives["convert_sync_batchnorm"] = Native(_convert_to_synchronised)
    return cls


def _convert_to_synchronised(m: TorchMachine, args: Args) -> Value:
    return calls.call(m, m.host.external(m, "torch.convert_sync_batchnorm"), args)


def _initialise(m: TorchMachine, instance: Instance, row: Row, layer: Layer, args: Args) -> None:
    options: dict[str, Value] = {**row.defaults, **dict(zip(layer.options, args.positional, strict=False))}
    options.update(args.keywords)
    options.pop("training", None)
    stored = instance.attributes
    stored.update(options)
    for name, switch in (*layer.weights.items(), *layer.buffers.items()):
        tensor = record.new_weight(m, name, conditions.certain(name in layer.weights))
        tensor.storage.role = "parameter" if name in layer.weights else "buffer"
        exists = ALWAYS if switch is None else conditions.truth(m, options.get(switch, True))
        stored[name] = (
            tensor if exists == ALWAYS else m.join([(exists, tensor), (m.guards.negate(exists), None)], ALWAYS)
        )


def _reset(m: TorchMachine, instance: Instance, layer: Layer) -> None:
    for name in layer.weights:
        m.fork(instance.attributes.get(name), lambda weight: ops.initialise(m, Args([weight])))


def _forward(m: TorchMachine, instance: Instance, row: Row, layer: Layer, args: Args) -> Value:
    if row.name == "torch.nn.Identity":
        return args.get(0, "input")
    stored = instance.attributes
    bound: dict[str, Value] = {}
    for name in (*layer.options, *row.defaults, *layer.weights, *layer.buffers):
        value = stored.get(name, ABSENT)
        if isinstance(value, (Choice, Descriptor)):
            value = attributes.find(m, instance, name)
        if value is not ABSENT:
            bound[name] = value
        if type(value) is Tensor:
            m.users.setdefault(value.history, m.outer_module)
    bound.update(ops.bind(row, args))
    return ops.apply(m, row, bound, layer=instance)
