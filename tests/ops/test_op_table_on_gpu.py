"""Every form of the table, probed on CUDA. It is compared with the same torch's CPU, so any version will do."""

import pytest
import torch

from inplace_lint.ops import autocast, cuda, table
from inplace_lint.ops.recipes import recipe
from tools.op_table.probe import Probe, evaluate

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore"),
]

# CUDA refuses these, or the probe's write to an expanded tensor.
ONLY_ON_THE_CPU = ("apply_", "map_", "map2_", "numpy", "histogram", "addmv_", "cpu")
# What autocast does to these depends on the mix of their operands' types, or on the ops inside them.
MIXED = ("Bilinear", "Transformer", "pinv", "sparse.mm")


def rows():
    for row in map(table.row, table.names()):
        try:
            evaluate(row.name.replace("Tensor.", "torch.Tensor.", 1))
        except AttributeError:  # in an older torch
            continue
        if row.name.rpartition(".")[2] not in ONLY_ON_THE_CPU:
            yield row


def probe(row, form):
    return Probe(row.name, recipe(row.name, form), is_layer=row.layer is not None)


def as_sets(saves):
    return {slot: set(causes) for slot, causes in saves.items()}


def test_cuda_saves_exactly_what_is_listed_and_aliases_as_the_cpu_does():
    differing, probed = [], 0
    for row in rows():
        for form in row.forms:
            on_cpu = probe(row, form).observe()[0]
            with torch.device("cuda"):
                on_gpu = probe(row, form).observe()[0]
            expected = as_sets(cuda.saves_on_any_device(row.name, on_cpu)), on_cpu.result, on_cpu.writes
            differing += [row.name] * ((as_sets(on_gpu.saves), on_gpu.result, on_gpu.writes) != expected)
            probed += 1
    assert (differing, probed > 1800) == ([], True)


@pytest.mark.parametrize(("given", "precision"), [(torch.float32, "half"), (torch.float16, "float32")])
def test_autocast_copies_the_first_operand_of_exactly_the_listed_ops(given, precision):
    differing, copied = [], 0
    for row in rows():
        with torch.device("cuda"):
            call = probe(row, row.forms[-1])
            form = call.observe()[0]
            if not form.differentiable or form.writes or any(word in row.name for word in MIXED):
                continue
            first = form.differentiable[0]
            for group in call.samples.values():
                group[:] = [each.to(given) if each.dtype == torch.float32 else each for each in group]
            is_listed = autocast.precision_of(row.name, "cuda") == precision
            try:
                with torch.autocast("cuda"):
                    run = call._run(form.differentiable)
                is_saved = first in call._saved(run)
            except (RuntimeError, NotImplementedError, ValueError):  # the op has no kernel for this type
                differing += [row.name] * is_listed
                continue
        is_copied = is_listed and not autocast.keeps_operand(row.name, "cuda")
        if is_listed and run.outputs[0].dtype != (torch.float16 if precision == "half" else torch.float32):
            differing.append(f"the dtype of {row.name}")
        if first in form.saves and first in call.samples and is_saved == is_copied:
            differing.append(row.name)
        copied += is_copied
    assert (differing, copied > 40) == ([], True)
