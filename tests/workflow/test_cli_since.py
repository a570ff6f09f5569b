"""`--since REF`: only what a change brought."""

import pytest
from workflow_support import CALLEE, CALLER, CLEAN, HAZARD, WARNING, git, notebook

FUNCTION = "import torch\ndef train():\n" + "".join(f"    {line}\n" for line in HAZARD.splitlines()[2:])
MODEL = "import torch\ndef run(x):\n    return torch.{op}(x)\n"
TRAINER = HAZARD.replace("torch.sigmoid", "run").replace("\n\n", "\nfrom model import run\n")
PARTS = """\
from torch import nn
class Net(nn.Module):
    def __init__(self, body, head):
        self.fc, self.body, self.head = nn.Linear(2, 2), body, head
    def forward(self, x):
        return self.head(self.body(self.fc(x)))
class Shift(nn.Module):
    def forward(self, x):
        return x.add_(1)
"""
CONFIG = "_target_: parts.Net\nbody: {_target_: torch.nn.Tanh}\nhead: {_target_: parts.Shift}"
IGNORED = HAZARD.replace("+= 1", "+= 1  # inplace-lint: ignore")
CHANGES = {
    "nothing": ({"a.py": HAZARD}, {}, []),
    "moved lines": ({"a.py": HAZARD}, {"a.py": "\n\n" + HAZARD.replace("out += 1", "out+=1")}, []),
    "windows line ends": ({"a.py": HAZARD}, {"a.py": HAZARD.replace("\n", "\r\n")}, []),
    "a new file": ({"a.py": HAZARD}, {"b.py": HAZARD}, ["b.py:5 IPL101"]),
    "a renamed file": ({"a.py": HAZARD}, {"a.py": None, "sub/b.py": HAZARD}, []),
    "a moved function": ({"a.py": FUNCTION}, {"a.py": CLEAN, "b.py": FUNCTION}, []),
    "a copied function": ({"a.py": FUNCTION}, {"a.py": "\n" + FUNCTION, "b.py": FUNCTION}, ["b.py:5 IPL101"]),
    "a second copy": ({"a.py": HAZARD}, {"a.py": HAZARD * 2}, ["a.py:11 IPL101"]),
    "an untouched trainer": (
        {"model.py": MODEL.format(op="sin"), "train.py": TRAINER},
        {"model.py": MODEL.format(op="exp")},
        ["train.py:5 IPL101"],
    ),
    "a renamed caller": ({"helpers.py": CALLEE, "a.py": CALLER}, {"a.py": None, "b.py": CALLER}, []),
    "an edited config": (
        {"parts.py": PARTS, "conf/a.yaml": CONFIG.replace("Tanh", "Identity")},
        {"conf/a.yaml": CONFIG},
        ["parts.py:9 IPL101"],
    ),
    "a new config": ({"parts.py": PARTS}, {"conf/a.yaml": CONFIG}, ["parts.py:9 IPL101"]),
    "a renamed config": ({"parts.py": PARTS, "conf/a.yaml": CONFIG}, {"conf/a.yaml": None, "b.yml": CONFIG}, []),
    "a deleted comment": ({"a.py": IGNORED}, {"a.py": HAZARD}, ["a.py:5 IPL101"]),
    "a warning that is now sure": (
        {"a.py": WARNING},
        {"b.py": "import torch, a\na.Gate()(torch.ones(1, requires_grad=True)).backward()"},
        ["a.py:8 IPL101"],
    ),
    "a new cell": ({"a.ipynb": notebook(HAZARD, "(")}, {"a.ipynb": notebook("md:Title", HAZARD, "(")}, []),
    "old syntax": ({"a.py": "print 'a'", "b.py": b"\0"}, {"a.py": "\nprint 'a'"}, []),
}


def commit(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "A change")


@pytest.mark.parametrize("name", CHANGES)
def test_only_what_the_change_brought_is_reported(project, name):
    before, edits, expected = CHANGES[name]
    project.write(before)
    commit(project.root)
    project.lint()  # the cache has the commit's results
    for path, text in edits.items():
        if text is None:
            (project.root / path).unlink()
        else:
            project.write({path: text})
    assert project.found("--since", "HEAD") == expected


def test_it_fixes_only_what_is_new_and_leaves_git_alone(project):
    project.write({"a.py": HAZARD})
    commit(project.root)
    project.write({"b.py": HAZARD, "c.py": "def ("})
    index = (project.root / ".git/index").read_bytes()
    outcome = project.lint("--since", "HEAD", "--fix")
    assert (outcome.status, "1 not new" in outcome.out, "c.py:1" in outcome.out) == (1, True, True)
    assert project.flagged("a.py", "b.py") == ["a.py"]
    assert (project.root / ".git/index").read_bytes() == index


def test_a_submodule_is_compared_at_the_commit_that_was_recorded(project):
    project.write({"lib/a.py": HAZARD, "main.py": CLEAN})
    commit(project.root / "lib")
    commit(project.root)
    project.write({"lib/b.py": HAZARD})
    commit(project.root / "lib")
    assert project.flagged("--since", "HEAD") == ["lib/b.py"]


def test_a_commit_that_cannot_be_read_says_what_to_do(project, tmp_path):
    def refusal(*arguments):
        outcome = project.lint(*arguments)
        assert (outcome.status, outcome.out) == (2, "")
        return outcome.err

    project.write({"a.py": HAZARD})
    assert "not in a git repository" in refusal("--since", "HEAD")
    commit(project.root)
    for ref in ("mian", "--all", "", "HEAD:a.py"):
        assert "no such commit" in refusal(f"--since={ref}")
    project.write({"b.py": HAZARD})
    commit(project.root)
    git(tmp_path, "clone", "--depth", "1", project.root.as_uri(), "shallow")
    assert "git fetch --unshallow" in refusal("--since", "HEAD~1", tmp_path / "shallow")
