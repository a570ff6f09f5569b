"""Scripts built from hand-made witnesses."""

import ast
import os
import random

import pytest
from msgspec.structs import replace
from verify_support import finding_with, overwritten, replay_here

from inplace_lint.findings import Location, Related, Verdict
from inplace_lint.ops.recipes import recipe
from inplace_lint.ops.table import names, row
from inplace_lint.verify.literals import Unreplayable
from inplace_lint.verify.options import VerifyError
from inplace_lint.verify.repro import ReproFolder
from inplace_lint.verify.script import Plan, build_script
from inplace_lint.witness import Constant, Either, Result, Sample, Step, Witness, operands

SAMPLE = 150
EVERY_ROW = os.environ.get("INPLACE_LINT_FULL_TABLE")


def sampled(cases):
    return cases if EVERY_ROW else random.Random(0).sample(cases, SAMPLE)


def table_forms():
    return [(row(name), index, form) for name in sorted(names()) for index, form in enumerate(row(name).forms)]


def table_call(steps, found, index, tensors):
    """Add a call of one form, on these tensors and otherwise its recipe's."""
    form = found.forms[index]
    how = recipe(found.name, form)
    keywords = {each.name: Sample() for each in how.arguments} | {name: operands(it) for name, it in tensors.items()}
    if found.layer:
        steps.append(Step("layer", found.name, form=index))
        layer = Result(len(steps) - 1)
        if not how.training:
            steps.append(Step("method", "eval", (layer,)))
    steps.append(Step("call", found.name, (layer,) if found.layer else (), tuple(keywords.items()), form=index))
    return Result(len(steps) - 1)


def test_what_the_table_says_is_saved_fails_through_a_view():
    cases = [
        (found, index, slot, causes[0])
        for found, index, form in table_forms()
        for slot, causes in form.saves.items()
        if form.outputs == 1 and not form.writes and "sparse" not in found.name
        if causes[0] in found.tensors and slot in (*found.tensors, "result") and slot != causes[0]
    ]
    missed = []
    for found, index, slot, cause in sampled(cases):
        steps, tensors = [], {cause: Sample("leaf")}
        if slot != "result":
            steps.append(Step("sample", found.name, keywords=((slot, Sample()),), form=index))
            tensors[slot] = Result(0)
        output = table_call(steps, found, index, tensors)
        steps += [
            Step("call", "total", (output,)),
            Step("call", "Tensor.__getitem__", (tensors.get(slot, output), Constant("..."))),
            Step("call", "Tensor.zero_", (Result(output.number + 2, copied=True),), mode="no_grad"),
            Step("call", "Tensor.backward", (Result(output.number + 1),)),
        ]
        if (result := replay_here(Witness(tuple(steps)))).result != "fails":
            missed.append((found.name, slot, result.detail))
    assert missed == []


def test_a_write_adapts_to_the_shape_that_the_saving_op_needs():
    convolution = row("torch.nn.Conv2d")
    cases = [
        (found, index, form.writes[0])
        for found, index, form in table_forms()
        if form.writes and form.writes[0] in found.tensors and "sparse" not in found.name
        if all(spec.dtype == "float32" for spec in recipe(found.name, form).outputs)
    ]
    missed = []
    for found, index, param in sampled(cases):
        steps = [Step("sample", convolution.name, keywords=(("input", Sample()),), form=-1)]
        output = table_call(steps, convolution, -1, {"input": Result(0)})
        steps.append(Step("call", "total", (output,)))
        table_call(steps, found, index, {param: Result(0, copied=True)})
        steps.append(Step("call", "Tensor.backward", (Result(output.number + 1),)))
        if (result := replay_here(Witness(tuple(steps)))).result != "fails":
            missed.append((found.name, result.detail))
    assert missed == []


def with_write(write, *views):
    saver, loss, _, backward = overwritten().pattern
    return Witness((saver, loss, *views, write, backward))


def test_a_chain_that_copies_is_quiet():
    transposed = Step("call", "Tensor.t", (Result(0),))
    contiguous = Step("call", "Tensor.contiguous", (Result(2),))
    for views, result in (((transposed,), "fails"), ((transposed, contiguous), "quiet")):
        write = Step("call", "Tensor.zero_", (Result(1 + len(views), copied=True),))
        assert replay_here(with_write(write, *views)).result == result


@pytest.mark.parametrize(
    ("literals", "result"),
    [
        ({"inplace": True}, "fails"),
        ({"inplace": False}, "quiet"),
        ({"inplace": True, "p": 0.0}, "quiet"),
        ({"inplace": True, "training": False}, "quiet"),
    ],
)
def test_the_users_literals_decide_and_not_the_form_that_the_analysis_chose(literals, result):
    name = "torch.nn.functional.dropout"
    form = next(index for index, form in enumerate(row(name).forms) if form.writes)
    keywords = (("input", operands(Result(0, copied=True))), *literals.items())
    assert replay_here(with_write(Step("call", name, keywords=keywords, form=form))).result == result


def test_an_error_of_another_kind_confirms_nothing():
    assert replay_here(replace(overwritten(), expects="freed_error")).result == "inconclusive"


def test_an_error_that_the_control_shares_confirms_nothing():
    write = Step("call", "Tensor.zero_", (Result(0),))
    assert replay_here(with_write(write)).detail.startswith("the control fails too")


def root_of_square(at, eps, dtype="float32"):
    steps = (
        Step("call", "torch.tensor", (Either(at, 0.5),), (("dtype", Constant(dtype)),)),
        Step("leaf", args=(Result(0),)),
        Step("arithmetic", "square", (Result(0),)),
        Step("arithmetic", "add", (Result(2), eps)),
        Step("arithmetic", "sqrt", (Result(3),)),
        Step("call", "Tensor.backward", (Result(4),)),
        Step("observe", "gradient"),
    )
    return replay_here(Witness(steps, "non_finite"))


def test_a_non_finite_gradient_is_shown_beside_a_finite_control():
    result = root_of_square(0.0, 0.0)
    assert (result.result, result.numbers) == ("fails", "[nan, ...] where the control has [1, ...]")
    assert root_of_square(0.0, 1e-8).result == "quiet"
    assert root_of_square(1.0, 0.0).result == "quiet"


def test_the_dtype_decides_whether_an_epsilon_survives():
    assert root_of_square(0.0, 1e-8, "float16").result == "fails"


@pytest.mark.parametrize(
    "step",
    [
        Step("call", "torch.load", ("file",)),
        Step("call", "print('text') or torch.relu", (Result(0),)),
        Step("call", "torch.rand", ('"); print("',)),
        Step("call", "torch.rand", (Constant("load"),)),
        Step("call", "torch.rand", keywords=(("a=print(), b", 1),)),
        Step("call", "torch.relu", keywords=(("a=print(), b", 1),), form=0),
        Step("call", "step", (Constant("SGD; print('text')"),)),
        Step("call", "torch.nn.ReLU", (Result(0),)),
        Step("layer", "torch.load"),
        Step("method", "numpy", (Result(0),)),
        Step("get", "__class__", (Result(0),)),
        Step("arithmetic", "print", (Result(0),)),
    ],
)
def test_only_known_calls_and_plain_literals_become_code(step):
    with pytest.raises(Unreplayable):
        build_script((Step("call", "torch.rand", (2,)), step), Plan(), "cpu")


def keep(folder, finding):
    folder.write(finding, finding.witness.pattern, Plan())


def located(path="/project/model.py", message="this write breaks a backward"):
    return replace(
        finding_with(overwritten(), path, 12, message),
        related=(Related("saved", "saved here", Location(path, 10, 1, 10, 2)),),
        verdict=Verdict("confirmed", "RuntimeError", "2.13.0", "cpu"),
    )


def test_a_kept_script_cites_the_users_lines_and_prints_what_it_shows(tmp_path, capsys):
    keep(ReproFolder(str(tmp_path / "new"), "/project"), located())
    text = (tmp_path / "new" / "IPL101_model_12.py").read_text()
    assert "    # model.py:10\n    t0_0 = " in text
    assert "    # model.py:12\n" in text
    assert "/project" not in text
    assert [node.names[0].name for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import)] == ["torch"]
    exec(text, {"__name__": "__main__"})
    _, control, hazard = capsys.readouterr().out.splitlines()[:3]
    assert control == "control: no error"
    assert "modified by an inplace operation" in hazard


@pytest.mark.parametrize("text", ["a\nprint(1)", "a\rprint(1)", "a\x0cb\x00", "coding: utf-7 +AAo-print(1)", "\udc80"])
def test_paths_and_messages_stay_comments(tmp_path, text):
    folder = ReproFolder(str(tmp_path), "/project")
    keep(folder, located())
    keep(folder, located(f"/project/../{text}.py", text))
    plain, odd = (ast.dump(ast.parse(path.read_bytes())) for path in tmp_path.iterdir())
    assert plain == odd


def test_a_rerun_replaces_its_own_script_and_no_other_file(tmp_path):
    (tmp_path / "IPL101_model_12.py").write_text("mine")
    for _ in range(2):
        keep(ReproFolder(str(tmp_path), "/project"), located())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["IPL101_model_12.py", "IPL101_model_12_2.py"]
    assert (tmp_path / "IPL101_model_12.py").read_text() == "mine"


def test_a_repro_folder_that_is_a_file_is_an_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(VerifyError, match=r"--repro-dir .*taken"):
        ReproFolder(str(tmp_path / "taken"), "/project")
