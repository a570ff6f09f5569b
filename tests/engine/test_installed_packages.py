"""The other half of a hazard may lie in an installed package, whose source is read and never run."""

import os
import shutil
import textwrap
import venv

import pytest

import inplace_lint
from inplace_lint.engine import recording
from inplace_lint.verify.environment import package_folders

ZOO = {
    "zoo/__init__.py": "from .nets import *\nfrom .others import *\nfrom .table import create\nraise SystemExit",
    "zoo/table.py": """
        TABLE = {}
        def register(function):
            TABLE[function.__name__] = function
            return function
        def create(name):
            return TABLE[name]()
    """,
    "zoo/nets.py": """
        import torch
        from torch import nn
        from zoo.table import register
        @register
        def small():
            return nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        def doubled(h):
            h *= 2
            return h
        def length(h):
            return h.square().sum(1).sqrt() + 1e-8
        def broken(h):
            h = h.exp()
            h += 1
            return h
    """,
    "zoo/others.py": "import torch\ndef unused(): pass",
    "tables/__init__.py": "def doubled(h):\n    h *= 2\n    return h",
}
START = "import torch, zoo, tables\nx = torch.rand(2, 4, requires_grad=True)\n"
SAVED_IN_THE_PACKAGE = "h = zoo.create('small')(x)\nh += 1\nh.sum().backward()"
WRITTEN_IN_THE_PACKAGE = "h = x.exp()\nzoo.doubled(h).sum().backward()"


def make_environment(folder, **options):
    venv.create(folder, symlinks=True, **options)
    return next(folder.glob("lib/*/site-packages"))


@pytest.fixture
def site(tmp_path):
    folder = make_environment(tmp_path / "env")
    for name, text in ZOO.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip())
    return folder


@pytest.fixture
def lint(tmp_path, site):
    def run(body, config="", **options):
        project = tmp_path / "project"
        project.mkdir(exist_ok=True)
        (project / "pyproject.toml").write_text(f"[tool.inplace-lint]\n{config}")
        (project / "train.py").write_text(START + body + "\n")
        result = inplace_lint.check(project, **{"python": tmp_path / "env", "verify": False, "cache": False, **options})
        assert not result.errors
        return result

    return run


def summary(result):
    return [(f.code, f.level, os.path.basename(f.location.path), f.location.line) for f in result.findings]


@pytest.mark.parametrize(
    ("body", "code", "level", "line", "package_line"),
    [
        (SAVED_IN_THE_PACKAGE, "IPL101", "error", 4, 6),
        (WRITTEN_IN_THE_PACKAGE, "IPL101", "error", 4, 8),
        ("zoo.length(x).sum().backward()", "IPL401", "warning", 3, 11),
        ("zoo.broken(x).sum().backward()", "IPL101", "warning", 3, 14),
        ("from zoo import *\ndoubled(x.exp()).sum().backward()", "IPL101", "error", 4, 8),
    ],
)
def test_it_is_reported_at_the_users_line(lint, site, body, code, level, line, package_line):
    result = lint(body)
    assert summary(result) == [(code, level, "train.py", line)]
    places = [(item.location.path, item.location.line) for item in result.findings[0].related]
    assert (str(site / "zoo" / "nets.py"), package_line) in places


def test_only_the_files_that_are_needed_are_parsed(lint):
    assert lint(SAVED_IN_THE_PACKAGE).statistics.parsed == 4  # not `others.py`
    assert lint("h = x.exp()\ntables.doubled(h).sum().backward()").statistics.parsed == 1  # not built on torch
    assert lint("zoo.create('small')\nx.exp().sum().backward()").statistics.parsed == 1  # no gradient passes through


def test_a_package_is_never_fixed(lint, site):
    before = (site / "zoo" / "nets.py").read_text()
    for body in (WRITTEN_IN_THE_PACKAGE, "zoo.length(x).sum().backward()"):
        (finding,) = lint(body).findings
        assert finding.fix is None or {os.path.basename(edit.location.path) for edit in finding.fix.edits} == {
            "train.py"
        }
        lint(body, fix=True, unsafe_fixes=True)
    assert (site / "zoo" / "nets.py").read_text() == before


def test_the_switch_and_the_cache(lint, site):
    assert lint(SAVED_IN_THE_PACKAGE, "read-packages = false", cache=True).findings == ()
    assert len(lint(SAVED_IN_THE_PACKAGE, "read-packages = false", cache=True, read_packages=True).findings) == 1
    assert lint(SAVED_IN_THE_PACKAGE, cache=True).statistics.cached == 1
    source = site / "zoo" / "nets.py"
    source.write_text(source.read_text().replace("nn.ReLU()", "nn.GELU()"))
    assert lint(SAVED_IN_THE_PACKAGE, cache=True).findings == ()


def test_a_package_that_changes_without_a_new_version_is_read_again(lint, site):
    nets = (site / "zoo" / "nets.py").read_text()
    (site / "zoo" / "nets.py").unlink()
    assert lint(SAVED_IN_THE_PACKAGE, cache=True).findings == ()
    (site / "zoo" / "nets.py").write_text(nets)
    assert len(lint(SAVED_IN_THE_PACKAGE, cache=True).findings) == 1

    body = "tables.doubled(x.exp()).sum().backward()"
    assert lint(body, cache=True).findings == ()
    (site / "tables" / "extra.py").write_text("import torch")
    assert len(lint(body, cache=True).findings) == 1


def test_the_cache_outlasts_a_reinstall_and_another_package(lint, site):
    lint(SAVED_IN_THE_PACKAGE, cache=True)
    (site / "zoo").rename(site / "other")
    shutil.copytree(site / "other", site / "zoo", copy_function=shutil.copy)
    assert lint(SAVED_IN_THE_PACKAGE, cache=True).statistics.cached == 1


def test_a_package_that_is_installed_later_is_seen(lint, site):
    (site / "zoo").rename(site.parent / "zoo")
    assert lint(SAVED_IN_THE_PACKAGE, cache=True).findings == ()
    (site.parent / "zoo").rename(site / "zoo")
    assert len(lint(SAVED_IN_THE_PACKAGE, cache=True).findings) == 1


@pytest.mark.parametrize("source", ["import torch\ndef small(h): raise ValueError", "import torch\ndef small(h: ("])
def test_a_package_costs_no_finding(lint, site, source):
    (site / "zoo" / "nets.py").write_text(source)
    assert summary(lint("h = x.exp()\nh += 1\n(zoo.small(x) + h).sum().backward()")) == [
        ("IPL101", "error", "train.py", 4)
    ]


def test_a_package_settles_that_a_gradient_passes_through_it(lint, site):
    (site / "zoo" / "nets.py").write_text("import torch\ndef small(h): return h + 1")
    body = "h = x.exp()\nh += 1\nzoo.small(h).sum().backward()"
    assert [lint(body, read_packages=reads).findings[0].level for reads in (False, True)] == ["warning", "error"]


def test_too_much_source_leaves_one_gap_in_the_project(lint, monkeypatch):
    monkeypatch.setattr(recording, "MAX_PACKAGE_BYTES", 200)
    (gap,) = lint(SAVED_IN_THE_PACKAGE).gaps
    assert (os.path.basename(gap.location.path), gap.location.line) == ("train.py", 3)


def test_the_environment_is_the_verifiers(tmp_path, site, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert package_folders(str(tmp_path / "env")) == (str(site),)
    assert any(os.path.isdir(os.path.join(folder, "torch")) for folder in package_folders(None))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("more.pth", "{site}"),
        ("chain.pth", "import site; site.addsitedir('{site}'); print('hello', end='')"),
        ("__editable___zoo_1_0_finder.py", "MAPPING: dict[str, str] = {{'zoo': '{site}/zoo'}}"),
    ],
)
def test_a_package_is_found_through_a_file_of_the_environment(lint, tmp_path, site, name, text):
    (make_environment(tmp_path / "other") / name).write_text(text.format(site=site))
    assert len(lint(SAVED_IN_THE_PACKAGE, python=tmp_path / "other").findings) == 1


def test_a_package_is_found_in_the_user_site_and_the_systems(lint, tmp_path, monkeypatch):
    make_environment(tmp_path / "other", system_site_packages=True)
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "env"))
    assert len(lint(SAVED_IN_THE_PACKAGE, python=tmp_path / "other").findings) == 1
    assert any(not folder.startswith(str(tmp_path)) for folder in package_folders(str(tmp_path / "other")))


def test_a_package_is_found_behind_a_shim(lint, tmp_path):
    shim = tmp_path / "shim"
    shim.write_text(f'#!/bin/sh\nexec "{tmp_path}/env/bin/python" "$@"\n')
    shim.chmod(0o755)
    assert len(lint(SAVED_IN_THE_PACKAGE, python=shim).findings) == 1


def test_asking_the_interpreter_runs_no_checked_code(lint, tmp_path, site, monkeypatch):
    project = tmp_path / "project"
    project.mkdir()
    for name in ("sitecustomize", "startup", "site"):
        (project / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (site / "editable.pth").write_text(f"{project}\nimport startup")
    monkeypatch.setenv("PYTHONPATH", str(project))
    monkeypatch.chdir(project)
    assert len(lint(SAVED_IN_THE_PACKAGE).findings) == 1
    assert not (tmp_path / "ran").exists()
