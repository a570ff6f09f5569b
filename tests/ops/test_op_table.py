"""The committed table is what the installed torch gives, and covers what the docs say."""

import inspect
import os

import pytest
import torch
from msgspec.structs import replace

from inplace_lint.ops import table
from inplace_lint.ops.recipes import recipe
from inplace_lint.ops.schema import IS_NUMBER, IS_TENSOR, RESULT
from tools.op_table import rows, signatures
from tools.op_table.expressions import call_source, layer_source
from tools.op_table.probe import evaluate, flatten

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = list(table.names())
STRIDE = 1 if os.environ.get("INPLACE_LINT_FULL_TABLE") else 7

# Containers and base classes, which the interpreter follows itself, and classes that are no layer.
NOT_LAYERS = {"Container", "DataParallel", "Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"}
NOT_LAYERS |= {"Sequential", "RNNBase", "RNNCellBase"}
NEED_A_GPU = {"grouped_mm", "scaled_grouped_mm", "scaled_mm"}
NOT_OPS = {"assert_int_or_pair"}
# Attributes rather than calls, and entries of op_db that have no public function behind them.
NOT_CALLABLE = {"T", "H", "mT", "mH", "slice", "max_pool2d_with_indices_backward", "native_dropout_backward"}
SPARSE_ONLY = {"sparse.sampled_addmm"}
TAKE_NO_KEYWORDS = ("__", "apply_", "arange", "atleast_1d", "atleast_2d", "atleast_3d", "is_tensor", "asarray")


def test_the_table_holds_exactly_the_catalog():
    assert list(rows.catalog()) == NAMES


def test_rows_agree_with_the_installed_torch():
    for name in NAMES[::STRIDE]:
        probed, probed_recipes = rows.build(name)
        assert probed == table.row(name)
        assert probed_recipes.recipes == tuple(recipe(name, form) for form in probed.forms)


def test_every_in_place_method_has_a_row():
    methods = [name for name in dir(torch.Tensor) if name.endswith("_") and not name.startswith("_")]
    assert len(methods) > 140
    assert [name for name in methods if table.row(f"Tensor.{name}") is None] == []


def test_every_layer_and_loss_has_a_row():
    classes = {
        name for name, each in vars(torch.nn).items() if inspect.isclass(each) and issubclass(each, torch.nn.Module)
    }
    assert {name for name in classes if table.row(f"torch.nn.{name}") is None} == NOT_LAYERS


def test_every_functional_has_a_row():
    functions = {
        name
        for name, each in vars(torch.nn.functional).items()
        if inspect.isroutine(each) and not name.startswith(("_", "has_torch_function", "handle_torch", "boolean_"))
    }
    assert {name for name in functions if table.row(f"torch.nn.functional.{name}") is None} == NEED_A_GPU | NOT_OPS


def test_every_spelling_of_every_differentiable_op_in_op_db_has_a_row():
    from torch.testing._internal.common_methods_invocations import op_db

    missing = set()
    for op in op_db:
        is_private = op.name.startswith(("_", "torch.")) and not op.name.endswith("__")
        if is_private or not op.supports_autograd or op.name in NOT_CALLABLE | SPARSE_ONLY:
            continue
        for short in (op.name, *(alias.name for alias in op.aliases)):
            missing |= {name for name in signatures.spellings(short) if table.row(name) is None}
    assert missing == set()


def test_forms_mention_only_tensors_that_their_row_has():
    for row in map(table.row, NAMES):
        known = {*row.tensors, *(row.layer.weights | row.layer.buffers if row.layer else ())}
        assert not row.forms[-1].when
        for form in row.forms:
            causes = {cause for needs in form.saves.values() for cause in needs}
            assert causes <= set(form.keeps) <= set(form.differentiable) <= known, row.name
            assert {name for name in (*form.saves, *form.writes) if not name.startswith(RESULT)} <= known, row.name


def by_keyword(row, form):
    """The form's recipe, with every argument that can go by keyword doing so."""
    call = recipe(row.name, form)
    is_star = any(param.startswith("*") for param in row.params)
    # Torch renames a parameter when it takes the other kind of value: `max(x, other)`, `scatter(x, dim, index, value)`.
    is_overloaded = form.when.get("dim") == IS_TENSOR or IS_NUMBER in (form.when.get("input"), form.when.get("src"))
    if is_star or is_overloaded or row.name.endswith(TAKE_NO_KEYWORDS):
        return call
    keywords = tuple(replace(each, keyword=each.name != "self") for each in call.arguments)
    return replace(call, arguments=keywords, options=tuple(replace(each, keyword=True) for each in call.options))


def test_every_recipe_runs_with_torchs_own_keywords_and_gives_its_shapes():
    failures = []
    for row in map(table.row, NAMES):
        for form in row.forms:
            call = by_keyword(row, form)
            source = call_source(call, layer_source(call, row.name) if row.layer else row.name, {})
            try:
                outputs = [each for each in flatten(evaluate(source)) if isinstance(each, torch.Tensor)]
            except (TypeError, RuntimeError) as error:
                failures.append(f"{source}: {str(error).splitlines()[0]}")
                continue
            if outputs and "unique" not in row.name and "bincount" not in row.name:  # their sizes depend on values
                assert [each.shape for each in outputs] == [each.shape for each in call.outputs], source
    assert not failures, "\n".join(failures)
