"""The GitHub action. Its steps that download are only linted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from workflow_support import CHECKOUT, HAZARD, WARNING, git

ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text("utf-8"))
STEPS = ACTION["runs"]["steps"]


def run_step(name, folder, **variables):
    (step,) = [step for step in STEPS if step.get("id") == name]
    assert step["env"].keys() <= variables.keys()
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]  # as the runner does
    environment = {**os.environ, **{key: str(value) for key, value in variables.items()}}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_no_expression_is_pasted_into_a_script():
    scripts = [step["run"] for step in STEPS if "run" in step]
    assert scripts
    assert [script for script in scripts if "${{" in script] == []


def test_the_check_annotates_and_takes_its_inputs_as_data(project, tmp_path):
    odd = "-a b;$(touch ran)*.py"
    project.write({f"sub/{odd}": HAZARD, "sub/gate.py": WARNING, "sub/other.py": HAZARD})
    done = run_step(
        "check",
        "sub",
        COMMAND=Path(sys.executable).with_name("inplace-lint"),
        PATHS=f"{odd}\n\ngate.py\n",
        ARGS="--no-verify --exclude `touch${IFS}ran`\n--extend-exclude *.py",
        SINCE="",
        RUNNER_TEMP=tmp_path,
        GITHUB_WORKSPACE=project.root,
    )
    assert done.returncode == 1, done.stderr
    assert [line.split(",")[1] for line in done.stdout.splitlines()] == [f"file=sub/{odd}", "file=sub/gate.py"]
    assert not list(project.root.rglob("ran"))
    assert list((tmp_path / "inplace-lint/results").iterdir())


def test_a_pull_request_in_a_shallow_clone_is_compared_with_its_base(project, tmp_path):
    def commit(files):
        project.write(files)
        git(project.root, "add", ".")
        git(project.root, "commit", "-m", "parent of all")
        return git(project.root, "rev-parse", "HEAD").stdout.strip()

    git(project.root, "init", "-b", "main")
    first = commit({"old.py": HAZARD})
    git(project.root, "switch", "-c", "topic")
    head = commit({"new.py": HAZARD})
    git(project.root, "switch", "main")
    commit({"later.py": HAZARD})
    git(project.root, "merge", "--no-edit", "topic")
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "--depth", "1", project.root.as_uri(), clone)

    assert run_step("since", clone, BASE=first, HEAD=head, GITHUB_OUTPUT=tmp_path / "output").returncode == 0
    done = run_step(
        "check",
        clone,
        COMMAND=Path(sys.executable).with_name("inplace-lint"),
        PATHS=".",
        ARGS="--no-verify",
        SINCE=(tmp_path / "output").read_text().strip().removeprefix("base="),
        RUNNER_TEMP=tmp_path,
        GITHUB_WORKSPACE=clone,
    )
    assert [line.split(",")[1] for line in done.stdout.splitlines()] == ["file=new.py"]


def test_the_cache_keys_follow_the_inputs_and_import_no_checked_file(project, tmp_path):
    project.write({"hashlib.py": "raise SystemExit('imported')"})
    variables = {"PYTHON": sys.executable, "GITHUB_ACTION_PATH": CHECKOUT, "GITHUB_OUTPUT": tmp_path / "output"}
    for inputs in ("a", "b\nc=d"):
        assert run_step("keys", ".", INPUTS=inputs, **variables).stderr == ""
    packages, results, same_packages, other_results = (tmp_path / "output").read_text().splitlines()
    assert (packages == same_packages, results == other_results) == (True, False)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_action_and_the_workflows_of_the_manual(project):
    """actionlint reads only the inputs of an action, so its steps are also given as those of a workflow."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": STEPS}
    workflows = [yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}})]
    blocks = (CHECKOUT / "docs/integrations.md").read_text("utf-8").split("```")
    examples = [block.removeprefix("yaml") for block in blocks if "runs-on" in block]
    assert examples
    workflows += [example.replace("OWNER/inplace-lint@REVISION", "./") for example in examples]
    project.write({f".github/workflows/{number}.yml": text for number, text in enumerate(workflows)})
    project.write({"action.yml": (CHECKOUT / "action.yml").read_bytes(), ".git/HEAD": ""})
    done = subprocess.run(["actionlint"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
