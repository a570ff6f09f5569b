"""The context manager, and what the tracer must leave as it was."""

import gc
import itertools
import pickle
import sys
import threading
import traceback
import warnings
import weakref

import pytest
import torch
from torch import nn

from inplace_lint.trace import recorder, storages, tensors, watch


def overwrite():
    h = torch.ones(2, requires_grad=True).exp()
    h += 1
    h.sum().backward()


def frames_of(error):
    return [(frame.filename, frame.name) for frame in traceback.extract_tb(error.__traceback__)]


def test_prints_the_finding_and_lets_the_error_through(capsys):
    with pytest.raises(RuntimeError) as plain:
        overwrite()
    with pytest.raises(RuntimeError) as traced, watch() as watched:
        overwrite()
    assert frames_of(traced.value) == frames_of(plain.value)
    assert [finding.code for finding in watched.findings] == ["IPL101"]
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("error[IPL101]"), printed.err.count("|     h += 1")) == ("", 1, 1)


def test_nested_and_quiet(capsys):
    with watch(quiet=True) as outer:
        with pytest.raises(RuntimeError), watch(quiet=True) as inner:
            overwrite()
        assert (len(outer.findings), len(inner.findings)) == (0, 1)
        with pytest.raises(RuntimeError):
            overwrite()
    assert (len(outer.findings), capsys.readouterr().err) == (1, "")


def test_graph_from_before_the_block():
    h = torch.ones(2, requires_grad=True).exp()
    with pytest.raises(RuntimeError), watch(quiet=True) as watched:
        h.detach().zero_()
        h.sum().backward()
    assert watched.findings[0].message.startswith("`zero_` overwrites `h.detach()`")


def test_everything_is_put_back():
    owners = (torch.autograd, torch.autograd.function._SingleLevelFunction, torch._C._autograd, nn.ReLU)
    owners += (nn.TransformerEncoder, threading.Thread, warnings, sys.modules["torch.optim.adam"])
    before = [dict(vars(owner)) for owner in owners]
    with watch():
        pass
    assert [dict(vars(owner)) for owner in owners] == before
    assert torch._C._len_torch_function_stack() == 0


def test_warnings_name_the_programs_lines():
    def warned():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            for _ in range(2):
                torch.ones(1).std()
                torch.ones(1).std()
                nn.functional.mse_loss(torch.ones(2, 1), torch.ones(2))
                nn.Softmax()(torch.ones(2))
        return [(each.filename, each.lineno, str(each.message)) for each in caught]

    with watch():
        traced = warned()
    assert traced == warned()
    assert len(traced) == 4


class Overriding(nn.TransformerEncoder):
    def forward(self, tokens, **masks):
        return super().forward(tokens, **masks)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "how"),
    [
        (nn.TransformerEncoder, lambda encoder: encoder),
        (Overriding, lambda encoder: encoder),
        (nn.TransformerEncoder, lambda encoder: encoder.forward),
        (nn.TransformerEncoder, torch.jit.script),
    ],
    ids=["called", "overridden", "forward", "scripted"],
)
def test_transformer_keeps_its_fast_path(kind, how):
    encoder = kind(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    tokens, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, False], [False, True, True]])
    with torch.no_grad():
        plain = encoder(tokens, src_key_padding_mask=padding)
        with watch():
            assert torch.equal(how(encoder)(tokens, src_key_padding_mask=padding), plain)
    assert not plain[1, 1:].any()  # only the fast path zeroes the padding


@pytest.mark.parametrize("non_finite", [False, True])
def test_no_tensor_is_kept_alive(non_finite):
    gc.disable()  # a cycle would hold GPU memory until the next collection
    try:
        with watch(non_finite=non_finite, quiet=True) as watched:
            x = torch.ones(2, requires_grad=True)
            h = x.exp()
            h.data.add_(1)
            h.sum().backward(retain_graph=True)
            alive = [weakref.ref(each) for each in (x, h, x.untyped_storage(), h.untyped_storage())]
            del x, h
            assert [each() for each in alive] == [None] * 4
    finally:
        gc.enable()
    assert len(watched.findings) == 1


@pytest.mark.parametrize(("non_finite", "keeps_graphs"), [(False, False), (True, False), (False, True)])
def test_memory_is_flat(non_finite, keeps_graphs):
    weight, total = torch.ones(2, requires_grad=True), 0

    def blocks_after(steps):
        nonlocal total
        for _ in range(steps):
            loss = (weight * 2).relu_().sum()
            loss.backward()
            total = total + (loss if keeps_graphs else 0)
            weight.data.sub_(weight.grad, alpha=1e-9)
        gc.collect()  # empties Python's free lists, where even an untraced step leaves a tuple until 2000 are there
        return sys.getallocatedblocks()

    gc.freeze()  # so that collecting does not visit all of torch
    try:
        with watch(non_finite=non_finite):
            # Python's own bounded caches fill for a while. A leak would show in every stretch.
            counts = [blocks_after(200) for _ in range(5)]
            assert min(later - earlier for earlier, later in itertools.pairwise(counts)) < 100
    finally:
        gc.unfreeze()


def test_a_spawned_function_survives_pickling(monkeypatch):
    def start_here(function):
        pickle.loads(pickle.dumps(function))()

    monkeypatch.setattr(sys.modules["torch.multiprocessing.spawn"], "start_processes", start_here)
    with pytest.raises(RuntimeError), watch(quiet=True) as watched:
        torch.multiprocessing.start_processes(overwrite)
    assert [finding.code for finding in watched.findings] == ["IPL101"]


def test_a_fault_in_the_tracer_does_not_end_the_program(monkeypatch, capsys):
    monkeypatch.setattr(recorder, "note_built", lambda *_: 1 / 0)
    x = torch.ones(2, requires_grad=True)
    with watch():
        (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]
    assert "the tracer failed here" in capsys.readouterr().err


def test_compiled_code_is_one_op(trace):
    traced = trace("""
        compiled = torch.compile(lambda h: net(h).exp(), backend="aot_eager", fullgraph=True)  # saved
        compiled(x).sum().backward()
        y = compiled(x)  # via
        with torch.no_grad():
            net[2].weight.mul_(2)  # IPL202
        y.sum().backward()  # backward
    """)
    traced.assert_as_marked()


def test_a_warning_filter_sees_the_programs_module():
    with warnings.catch_warnings(), watch(quiet=True):
        warnings.simplefilter("error")
        with pytest.raises(UserWarning):
            torch.tensor(torch.ones(2))
        warnings.filterwarnings("ignore", module=__name__)
        torch.tensor(torch.ones(2))
        nn.functional.mse_loss(torch.ones(2, 1), torch.ones(2))
        assert (torch.ones(2, requires_grad=True) * 2).grad is None


class Failing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        return value.view(3)


@pytest.mark.parametrize(
    "fail",
    [
        lambda: torch.ones(2) @ torch.ones(3),
        lambda: torch.ones(2).size(3),
        lambda: Failing.apply(torch.ones(2)),
        lambda: nn.Dropout(2),
        lambda: torch.optim.SGD([1]),
        lambda: nn.MultiheadAttention(2, 1)(),
        lambda: nn.functional.relu(torch.ones(2, requires_grad=True), inplace=True),
        overwrite,
    ],
)
def test_a_traceback_that_the_program_prints_has_no_frame_of_the_tracer(fail):
    with pytest.raises(Exception) as plain:
        fail()
    with watch(quiet=True):
        with pytest.raises(plain.type) as traced:
            fail()
        frames = set(frames_of(traced.value))
    assert {name for _, name in frames - set(frames_of(plain.value))} <= {"handle_torch_function"}


def test_a_hazard_that_fails_the_compiler_says_how_to_see_its_line():
    with pytest.raises(RuntimeError), watch(quiet=True) as watched:
        torch.compile(lambda h: h.exp().add_(1), backend="aot_eager")(torch.ones(2, requires_grad=True))
    (finding,) = watched.findings
    assert (finding.code, finding.location.path) == ("IPL101", __file__)
    assert "TORCHDYNAMO_DISABLE=1" in finding.help


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_large_table_is_summed_up_only_while_that_is_of_use(monkeypatch, is_undone):
    digests = []
    monkeypatch.setattr(storages, "digest_of", lambda tensor: digests.append(1) or tensors.digest_of(tensor))
    table, weight = torch.zeros(1000, 32), torch.ones(32, requires_grad=True)
    with watch(quiet=True) as watched:
        for _ in range(10):
            loss = (table[0] * weight).sum()
            table.data[int(not is_undone)] += 1
            table.data[int(not is_undone)] -= 1
            loss.backward()
    assert not watched.findings
    assert len(digests) == (20 if is_undone else 4)
