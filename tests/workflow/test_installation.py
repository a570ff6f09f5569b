"""Install the project as users do, and run it far from the checkout. These tests need a package index."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml
from workflow_support import CALLEE, CALLER, CHECKOUT, CLEAN, HAZARD, WARNING, git, notebook

PIP = [sys.executable, "-m", "pip"]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A git repository with the working tree's package, committed or not."""
    monkeypatch.setenv("PIP_COMPILE", "0")
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    folder = tmp_path / "repository"
    shutil.copytree(CHECKOUT / "inplace_lint", folder / "inplace_lint", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(CHECKOUT / name, folder)
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        git(folder, *command)
    return folder


def succeed(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_wheel_and_git_url(project, repository, tmp_path):
    environment = tmp_path / "environment"
    succeed(sys.executable, "-m", "venv", "--without-pip", environment)
    succeed(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", repository)
    (wheel,) = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert set(git(repository, "ls-files", "inplace_lint", ":!*.md").stdout.split()) <= set(archive.namelist())
    project.write({"a.py": HAZARD, "b.py": HAZARD})

    def lint(*flags):
        command = [environment / "bin/inplace-lint", ".", "--no-cache", "--output-format", "json", *flags]
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": str(environment / "bin")})

    for source in ([wheel], ["--force-reinstall", "--no-deps", f"git+{repository.as_uri()}"]):
        succeed(*PIP, "--python", environment / "bin/python", "install", *source)
        done = lint()
        assert done.returncode == 1, done.stderr
        assert [(f["code"], f["verdict"]) for f in json.loads(done.stdout)["findings"]] == [
            ("IPL101", "unverified")
        ] * 2
        (notice,) = [line for line in done.stderr.splitlines() if line.startswith("warning: ")]
        assert "torch" in notice
    assert not list(environment.glob("lib/*/site-packages/torch"))
    assert lint("--verify").returncode == 2


def test_the_hook_blocks_a_commit(project, repository, tmp_path):
    project.configure('exclude = ["old"]')
    project.write({"main.py": CALLER, "helpers.py": CALLEE.replace("values += 1", "values = values + 1")})
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(project.root, *command)
    hook = shlex.join([sys.executable, "-m", "pre_commit", "try-repo", str(repository), "inplace-lint"])
    project.write({".git/hooks/pre-commit": f"#!/bin/sh\nexec {hook}\n"})
    (project.root / ".git/hooks/pre-commit").chmod(0o755)
    project.write({"helpers.py": CALLEE, "my notes.ipynb": notebook(HAZARD), "old/a.py": HAZARD})
    git(project.root, "add", ".")
    # As for a user, the environment with torch is the active one, and the hook's own comes before it.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "store")}
    done = git(project.root, "commit", "-m", "Shift in place", check=False, env=env)
    shown = done.stdout + done.stderr
    assert done.returncode == 1
    assert "--> helpers.py:2:5" in shown, shown
    assert "Found 2 errors in 2 files checked; 2 confirmed by torch in a replay; 1 fixable with --fix." in shown, shown
    assert git(project.root, "rev-list", "--count", "HEAD").stdout == "1\n"
    assert "??" not in git(project.root, "status", "--short").stdout


def test_a_hook_that_passes_shows_warnings_and_nothing_else(project, tmp_path):
    (hook,) = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())
    installed = {**hook, "language": "system", "args": ["--no-verify"]}  # spares a second installation
    config = yaml.safe_dump({"repos": [{"repo": "local", "hooks": [installed, {**installed, "exclude": "gate"}]}]})
    project.write({".pre-commit-config.yaml": config, "gate.py": WARNING, "main.py": CLEAN})
    for command in (["init"], ["add", "."]):
        git(project.root, *command)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "store")}
    shown = subprocess.check_output([sys.executable, "-m", "pre_commit", "run"], env=env, text=True)
    _, warned, clean = shown.split("Passed\n")
    assert "warning[IPL106]" in warned
    assert [line for line in clean.splitlines() if not line.startswith(("- hook id", "- duration"))] == []


def test_mypyc_accepts_the_source(tmp_path):
    """Compiling its output takes minutes, and is left to `make wheel`."""
    program = f"import sys; sys.path.insert(0, {str(CHECKOUT / 'tools/wheel')!r}); import build; build.generate_c()"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    assert list(tmp_path.glob("build/**/*.c"))
