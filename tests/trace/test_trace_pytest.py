"""`pytest --inplace-lint`, in a real pytest process."""

import subprocess
import sys
from xml.etree import ElementTree

TESTS = """\
import pytest, torch

def overwrite():
    h = torch.ones(2, requires_grad=True).exp()
    h += 1
    h.sum().backward()

def test_fails():
    overwrite()

def test_fails_alike():
    overwrite()

def test_expects_it():
    with pytest.raises(RuntimeError):
        overwrite()

def test_expects_it_and_fails_otherwise():
    with pytest.raises(RuntimeError):
        overwrite()
    assert False

@pytest.mark.xfail
def test_known():
    overwrite()

def test_silent():
    h = torch.ones(2, requires_grad=True).exp()
    h.data += 1
    h.sum().backward()

@pytest.mark.parametrize("rate", [0.1, 0, 0.2])
def test_trains(rate):
    w = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=rate)
    for _ in range(3):
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()
"""


def run_pytest(folder, *flags):
    command = [sys.executable, "-m", "pytest", "-p", "no:asyncio", "-p", "no:pytest-lsp", "-W", "error", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_failing_tests_name_the_write_under_xdist(tmp_path):
    (tmp_path / "test_model.py").write_text(TESTS)
    done = run_pytest(tmp_path, "--inplace-lint", "-n", "1", "--junitxml=out.xml")
    assert "3 failed, 5 passed, 1 xfailed" in done.stdout, done.stdout + done.stderr
    assert "inplace_lint" not in done.stdout
    cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    told = [case.get("name") for case in cases if "--> test_model.py:5:5" in "".join(case.itertext())]
    assert told == ["test_fails", "test_fails_alike"]
    failures, _, summary = done.stdout.partition("findings in tests that did not fail")
    assert failures.count("error[IPL101]") == 2
    assert "test_model.py::test_silent\nerror[IPL301]" in summary
    assert "test_model.py::test_trains[0]\nwarning[IPL603]" in summary
    assert "IPL101" not in summary


def test_a_switch_fails_the_tests_that_have_findings(tmp_path):
    (tmp_path / "test_model.py").write_text(TESTS)
    done = run_pytest(tmp_path, "--inplace-lint-fail", "-k", "trains or expects_it and not otherwise")
    assert "1 failed, 3 passed" in done.stdout
    assert "the learning rate stays at 0" in done.stdout


def test_without_the_flag_only_the_flag_is_loaded(tmp_path):
    (tmp_path / "test_modules.py").write_text(
        "import sys\ndef test_it():\n"
        "    print(sorted(name for name in sys.modules if name.startswith(('inplace_lint', 'torch', 'msgspec'))))\n"
    )
    done = run_pytest(tmp_path, "-s")
    assert "['inplace_lint', 'inplace_lint.pytest_plugin', 'inplace_lint.version']" in done.stdout
