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
from inplace_lint.slicing.arguments import recipe_call
from inplace_lint.verify.options import VerifyError
from inplace_lint.verify.program import Plan, Unreplayable
from inplace_lint.verify.repro import ReproFolder
from inplace_lint.verify.script import build_script
from inplace_lint.witness import Alias, Backward, Call, Loss, Observe, Passes, Place, Source, Update, Witness

SAMPLE = 150
EVERY_ROW = os.environ.get("INPLACE_LINT_FULL_TABLE")


def table_call(found, index, inputs, **fields):
    form = found.forms[index]
    literals = tuple((name, value) for name, value in form.when.items() if not str(value).startswith("<"))
    unknown = tuple(argument.name for argument in recipe(found.name, form).arguments)
    return Call(found.name, inputs, literals=literals, unknown=unknown, form=index, **fields)


def table_forms():
    return [(row(name), index, form) for name in sorted(names()) for index, form in enumerate(row(name).forms)]


def test_what_the_table_says_is_saved_is_confirmed_through_a_view():
    cases = [
        (found, index, slot, causes[0])
        for found, index, form in table_forms()
        for slot, causes in form.saves.items()
        if causes and causes[0] != slot and not form.writes and not form.constant_outputs
        if "sparse" not in found.name
    ]
    missed = []
    for found, index, slot, cause in random.Random(0).sample(cases, SAMPLE):
        if slot.startswith("result"):
            output = int(slot.removeprefix("result") or 0)
            saver = table_call(found, index, ((cause, 0),), results=((output, 1), (output, 2)))
        else:
            saver = table_call(found, index, ((cause, 0), (slot, 1)), results=((0, 2),))
        write = Call("Tensor.zero_", (("self", 4),), copied="self", mode="no_grad")
        sources = (Source(0, "leaf"),) if slot.startswith("result") else (Source(0, "leaf"), Source(1))
        result = replay_here(Witness((*sources, saver, Loss(3, (2,)), Alias(4, 1, "index"), write, Backward(3))))
        if result.status != "confirmed":
            missed.append((found.name, slot, result.detail))
    assert missed == []


def test_a_write_adapts_to_the_shape_that_the_saving_op_needs():
    saver = Call("torch.nn.Conv2d", (("input", 0), ("weight", 1)), ((0, 2),))
    cases = [
        (found, index, form.writes[0])
        for found, index, form in table_forms()
        if form.writes and form.writes[0] in found.tensors and "sparse" not in found.name
        if all(spec.dtype == "float32" for spec in recipe(found.name, form).outputs)
    ]
    missed = []
    for found, index, param in random.Random(0).sample(cases, SAMPLE):
        write = table_call(found, index, ((param, 0),), copied=param)
        result = replay_here(Witness((Source(0), Source(1, "leaf"), saver, Loss(3, (2,)), write, Backward(3))))
        if result.status != "confirmed":
            missed.append((found.name, result.detail))
    assert missed == []


def test_the_gradient_passes_every_op_that_the_table_says_it_passes():
    cases = [
        (call, param, output)
        for found, _, form in table_forms()
        for param in form.differentiable
        for output in range(max(form.outputs, 1))
        if form.result == "fresh" and output not in form.constant_outputs
        if output == 0 or "head" not in found.name  # attention's weights depend on only some of its operands
        if (call := recipe_call(found.name, form, (param,)))
    ]
    *story, backward = overwritten().steps
    missed = []
    for call, param, output in cases if EVERY_ROW else random.Random(0).sample(cases, SAMPLE):
        passage = (Source(5, "leaf"), replace(call, inputs=((param, 5),), results=((output, 6),)), Passes((6,)))
        result = replay_here(Witness((*story, *passage, backward)))
        if result.status != "confirmed":
            missed.append((call.op, param, output, result.status, result.detail))
    assert missed == []


def between_save_and_write(*views):
    source, saver, loss, write, backward = overwritten().steps
    write = replace(write, inputs=(("self", views[-1].results[0][1]),))
    return Witness((source, saver, loss, *views, write, backward))


def test_a_chain_that_copies_is_refuted():
    transposed = Call("Tensor.t", (("self", 1),), ((0, 3),))
    contiguous = Call("Tensor.contiguous", (("self", 3),), ((0, 4),))
    assert replay_here(between_save_and_write(transposed)).status == "confirmed"
    assert replay_here(between_save_and_write(transposed, contiguous)).status == "refuted"


def test_a_copy_that_our_own_arguments_may_have_caused_refutes_nothing():
    transposed = Call("Tensor.transpose", (("self", 1),), ((0, 3),), (("dim0", 5), ("dim1", 6)))
    result = replay_here(between_save_and_write(transposed, Call("Tensor.contiguous", (("self", 3),), ((0, 4),))))
    assert (result.status, "were replaced" in result.detail) == ("unverified", True)


@pytest.mark.parametrize(
    ("literals", "status"),
    [
        ((("inplace", True),), "confirmed"),
        ((("inplace", False),), "refuted"),
        ((("inplace", True), ("p", 0.0)), "refuted"),
        ((("inplace", True), ("training", False)), "refuted"),
    ],
)
def test_the_users_literals_decide_and_not_the_form_that_the_analysis_chose(literals, status):
    form = next(index for index, form in enumerate(row("torch.nn.Dropout").forms) if form.writes)
    dropout = Call("torch.nn.Dropout", (("input", 1),), literals=literals, form=form, copied="input")
    source, saver, loss, _, backward = overwritten().steps
    assert replay_here(Witness((source, saver, loss, dropout, backward))).status == status


@pytest.mark.parametrize(("bounds", "status"), [((-20, 20), "confirmed"), (("-inf", "inf"), "refuted")])
def test_a_silent_clamp_is_tried_on_values_that_it_changes(bounds, status):
    clamp = Call("Tensor.clamp_", (("self", 0),), literals=(("min", bounds[0]), ("max", bounds[1])), copied="self")
    assert replay_here(Witness((Source(0), clamp, Observe(values=(0,))), "difference")).status == status


def test_an_error_of_another_kind_confirms_nothing():
    assert replay_here(replace(overwritten(), expects="freed_error")).status == "unverified"


def test_an_error_that_the_control_shares_confirms_nothing():
    steps = tuple(replace(step, copied=None) if isinstance(step, Call) else step for step in overwritten().steps)
    assert replay_here(Witness(steps)).detail.startswith("the control fails too")


def root_of_square(at, eps):
    return Witness(
        (
            Source(0, "leaf", values=(at,), control_values=(0.5,)),
            Call("Tensor.__pow__", (("self", 0),), ((0, 1),), (("exponent", 2), ("other", 2))),
            Call("Tensor.__add__", (("self", 1),), ((0, 2),), (("other", eps),)),
            Call("torch.sqrt", (("input", 2),), ((0, 3),)),
            Loss(4, (3,)),
            Backward(4),
            Observe(values=(3,), gradients=(0,)),
        ),
        "non_finite",
    )


def test_a_non_finite_gradient_is_shown_beside_a_finite_control():
    result = replay_here(root_of_square(0.0, 0.0))
    assert result.status == "confirmed"
    assert "[nan" in result.numbers
    assert replay_here(root_of_square(0.0, 1e-8)).status == "refuted"
    assert replay_here(root_of_square(1.0, 0.0)).status == "refuted"


def test_the_dtype_decides_whether_an_epsilon_survives():
    source, *rest = root_of_square(0.0, 1e-8).steps
    assert replay_here(Witness((replace(source, dtype="float16"), *rest), "non_finite")).status == "confirmed"


@pytest.mark.parametrize(
    "step",
    [
        Call("torch.load", (("input", 0),)),
        Call("print('text') or torch.relu", (("input", 0),)),
        Call("torch.nn.functional.gelu", (("input", 0),), literals=(("approximate", "\"); print('text'); (\""),)),
        Update(0, "step", "SGD; print('text')"),
        Update(0, "step", options=(("lr=print('text'), momentum", 0),)),
    ],
)
def test_only_ops_of_the_table_and_plain_literals_become_code(step):
    with pytest.raises(Unreplayable):
        build_script(Witness((Source(0), step)), Plan(), "cpu")


def test_a_keyword_that_the_op_does_not_have_is_left_out():
    step = Call("torch.relu", (("input", 0), ("print('a')", 0)), literals=(("print('b')", 1),))
    assert "print('" not in build_script(Witness((Source(0), step)), Plan(), "cpu").text


def located(path="/project/model.py", message="this write breaks a backward"):
    source, saver, loss, write, backward = overwritten().steps
    steps = (source, replace(saver, place=Place("saved")), loss, replace(write, place=Place("primary")), backward)
    return replace(
        finding_with(Witness(steps), path, 12, message),
        related=(Related("saved", "saved here", Location(path, 10, 1, 10, 2)),),
        verdict=Verdict("confirmed", "RuntimeError", "2.13.0", "cpu"),
    )


def test_a_kept_script_cites_the_users_lines_and_prints_what_it_shows(tmp_path, capsys):
    ReproFolder(str(tmp_path / "new"), "/project").write(located(), Plan())
    text = (tmp_path / "new" / "IPL101_model_12.py").read_text()
    assert "    # model.py:10\n    y = torch.relu(x)\n" in text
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
    folder.write(located(), Plan())
    folder.write(located(f"/project/../{text}.py", text), Plan())
    plain, odd = (ast.dump(ast.parse(path.read_bytes())) for path in tmp_path.iterdir())
    assert plain == odd


def test_a_rerun_replaces_its_own_script_and_no_other_file(tmp_path):
    (tmp_path / "IPL101_model_12.py").write_text("mine")
    for _ in range(2):
        ReproFolder(str(tmp_path), "/project").write(located(), Plan())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["IPL101_model_12.py", "IPL101_model_12_2.py"]
    assert (tmp_path / "IPL101_model_12.py").read_text() == "mine"


def test_a_repro_folder_that_is_a_file_is_an_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(VerifyError, match=r"--repro-dir .*taken"):
        ReproFolder(str(tmp_path / "taken"), "/project")
