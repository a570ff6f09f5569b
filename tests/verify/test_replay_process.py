"""The replay process and the search for an interpreter. Most tests use a mock torch, which imports at once."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from verify_support import finding_with, overwritten

from inplace_lint.verify import VerifyError, VerifyOptions, interpreters, verify_findings, worker

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the environments are laid out as on POSIX")

# It accepts any call, so every replay is quiet. `relu` is where a test makes it misbehave.
MOCK_TORCH = """
import os, sys, time
print("a banner on standard output")
with open(os.environ["IMPORT_LOG"], "a") as log:
    log.write(f"imported with GPUs {os.environ.get('CUDA_VISIBLE_DEVICES')}\\n")

class Anything:
    def __getattr__(self, name): return self
    def __call__(self, *args, **kwargs): return self
    def __iadd__(self, other): return self
    def __enter__(self): pass
    def __exit__(self, *error): pass
    def __bool__(self): return False

class backends: pass
def sigmoid(x): os._exit(7)
def tanh(x): time.sleep(60)
def __getattr__(name): return Anything()
"""


def make_environment(folder, version=None, source=MOCK_TORCH):
    venv.create(folder, symlinks=True)
    if version:
        package = site_packages(folder) / "torch"
        package.mkdir()
        (package / "__init__.py").write_text(source)
        (package / "version.py").write_text(f"__version__ = '{version}'\ncuda: str | None = None\n")
    return folder


def site_packages(folder):
    return next(folder.glob("lib/*/site-packages"))


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """Our own interpreter has no torch, as under pre-commit."""
    own = make_environment(tmp_path / "own")
    monkeypatch.setattr(sys, "executable", str(own / "bin" / "python"))
    monkeypatch.setenv("PATH", str(own / "bin"))
    monkeypatch.setenv("IMPORT_LOG", str(tmp_path / "imports"))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"):
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return own


def verify(*savers, **options):
    findings = [finding_with(overwritten(saver), Path("model.py").resolve()) for saver in savers or ["torch.relu"]]
    result = verify_findings(findings, VerifyOptions(**options))
    return [finding.verdict for finding in result.findings], result.notices


def test_without_torch_findings_stay_and_one_notice_says_how_to_get_verdicts(bare):
    verdicts, (notice,) = verify("torch.relu", "torch.exp")
    assert [verdict.status for verdict in verdicts] == ["unverified"] * 2
    assert "inplace-lint[verify]" in notice
    assert "--python" in notice


@pytest.mark.parametrize("options", [{"required": True}, {"device": "cuda"}])
def test_a_missing_torch_is_an_error_when_verdicts_were_asked_for(bare, options):
    with pytest.raises(VerifyError, match="torch was not found"):
        verify(**options)


def test_no_process_starts_without_a_finding(bare, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert verify_findings([], VerifyOptions(required=True)).findings == ()


def test_the_search_goes_from_our_own_to_the_active_environments_to_path(bare, tmp_path, monkeypatch):
    for variable, version in (("PATH", "3"), ("CONDA_PREFIX", "2"), ("VIRTUAL_ENV", "1")):
        folder = make_environment(tmp_path / variable, version)
        monkeypatch.setenv(variable, f"{bare}/bin:{folder}/bin" if variable == "PATH" else str(folder))
        assert verify()[0][0].torch_version == version
    monkeypatch.setattr(sys, "executable", str(make_environment(tmp_path / "ours", "0") / "bin" / "python"))
    assert verify()[0][0].torch_version == "0"


def test_an_environment_that_only_the_project_names_is_not_a_candidate(bare, monkeypatch):
    make_environment(Path(".venv").resolve(), "1")
    Path(".python-version").write_text(".venv")
    monkeypatch.setenv("PATH", f".venv/bin::.:{bare}/bin")
    monkeypatch.setenv("VIRTUAL_ENV", ".venv")
    assert list(interpreters.candidate_interpreters()) == [sys.executable]


@pytest.mark.parametrize("spelling", ["../training", "../training/bin/python"])
def test_a_named_interpreter_needs_no_inplace_lint(bare, tmp_path, spelling):
    make_environment(tmp_path / "training", "2.1.0")
    (verdict,), _ = verify(python=spelling)
    assert (verdict.status, verdict.torch_version, verdict.device) == ("unverified", "2.1.0", "cpu")


def test_a_named_interpreter_that_does_not_serve_is_an_error(bare):
    Path("notes.txt").touch()
    for python, cause in (("absent", "no such interpreter"), (bare, "not installed"), ("notes.txt", "cannot start")):
        with pytest.raises(VerifyError, match=f"--python {python}: .*{cause}"):
            verify(python=str(python))


def test_a_broken_torch_is_reported_and_the_next_one_is_used(bare, tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(make_environment(tmp_path / "a", "1", "raise OSError('no libcudnn')")))
    monkeypatch.setenv("CONDA_PREFIX", str(make_environment(tmp_path / "b", "2")))
    (verdict,), (notice,) = verify()
    assert verdict.torch_version == "2"
    assert "no libcudnn" in notice


@pytest.mark.parametrize(("device", "visible"), [("auto", "0"), ("cpu", "-1")])
def test_torch_is_imported_once_and_sees_no_gpu_if_the_cpu_was_asked_for(bare, tmp_path, monkeypatch, device, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    verify("torch.relu", "torch.exp", python=str(make_environment(tmp_path / "training", "1")), device=device)
    assert (tmp_path / "imports").read_text() == f"imported with GPUs {visible}\n"


@pytest.mark.parametrize(("saver", "cause"), [("torch.sigmoid", "status 7"), ("torch.tanh", "no answer")])
def test_a_crash_or_a_timeout_costs_one_verdict(bare, tmp_path, monkeypatch, saver, cause):
    monkeypatch.setattr(worker, "REPLAY_SECONDS", 1.0)
    verdicts, _ = verify("torch.relu", saver, "torch.exp", python=str(make_environment(tmp_path / "training", "1")))
    assert ["runs without an error" in verdict.detail for verdict in verdicts] == [True, False, True]
    assert cause in verdicts[1].detail


@pytest.mark.parametrize("route", ["working folder", "relative PYTHONPATH", "PYTHONPATH", "editable install"])
def test_nothing_is_imported_from_the_checked_folder(bare, tmp_path, monkeypatch, route):
    project, mark = tmp_path / "project", tmp_path / "mark"
    training = make_environment(
        tmp_path / "training", "1", "try: import optional\nexcept ImportError: pass" + MOCK_TORCH
    )
    for name in ("torch", "optional", *["sitecustomize"] * (route != "editable install")):
        (project / f"{name}.py").write_text(f"open({str(mark)!r}, 'w').close()")
    if route == "editable install":
        (site_packages(training) / "project.pth").write_text(str(project))
    elif route != "working folder":
        monkeypatch.setenv("PYTHONPATH", str(project) if route == "PYTHONPATH" else ".")
    assert verify(python=str(training))[0][0].torch_version == "1"
    assert not mark.exists()


def test_a_torch_on_pythonpath_or_in_the_projects_active_environment_is_used(bare, tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(make_environment(tmp_path / "project" / ".venv", "1")))
    assert verify()[0][0].torch_version == "1"
    modules = tmp_path / "modules"
    site_packages(make_environment(tmp_path / "other", "2")).rename(modules)
    monkeypatch.setenv("PYTHONPATH", str(modules))
    assert verify()[0][0].torch_version == "2"


def test_the_real_torch_is_asked_and_the_scripts_are_kept(tmp_path):
    import torch

    verdicts, (notice,) = verify("torch.relu", "torch.neg", device="cpu", repro_dir=str(tmp_path), required=True)
    assert [(verdict.status, verdict.torch_version) for verdict in verdicts] == [
        ("confirmed", torch.__version__),
        ("unverified", torch.__version__),
    ]
    assert len(list(tmp_path.iterdir())) == 2
    assert "2 replay scripts" in notice
