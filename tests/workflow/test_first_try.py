import subprocess
import sys
from pathlib import Path

RUN = Path(__file__).parents[2] / "tools/first_try/run.py"
PROGRAM = """\
import torch
w = torch.ones(2, requires_grad=True)
h = w.exp()
h += 1
h.sum().backward()
print(w.grad)
"""


def first_try(tmp_path, commit):
    entry = f'repo = "some/one"\ncommit = "{commit}"\nabout = ""\n'
    bugs = [("write", "a.py", 4), ("related", "a.py", 3), ("other line", "a.py", 6), ("other file", "b.py", 4)]
    (tmp_path / "bugs.toml").write_text(
        "".join(
            f'[[bug]]\n{entry}kind = "{kind}"\npath = "{path}"\nlines = [{line}]\nreport = ""\n'
            for kind, path, line in bugs
        )
    )
    (tmp_path / "working.toml").write_text(f"[[working]]\n{entry}")
    command = [sys.executable, RUN, "--repos", tmp_path, "--lists", tmp_path, "--work", tmp_path / "work"]
    return subprocess.run(command, capture_output=True, text=True)


def test_it_scores_the_listed_commit_and_leaves_the_clone_alone(tmp_path):
    clone = tmp_path / "some+one"
    clone.mkdir()

    def git(*arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=clone, text=True).strip()

    git("init", "-q")
    (clone / "a.py").write_text(PROGRAM)
    git("add", ".")
    git("commit", "-qm", "Break")
    commit = git("rev-parse", "HEAD")
    (clone / "a.py").write_text("")
    git("commit", "-qam", "Mend")

    output = first_try(tmp_path, commit).stdout

    assert output.splitlines()[:4] == [
        "some/one (write): found, error",
        "some/one (related): found, error",
        "some/one (other line): missed",
        "some/one (other file): missed",
    ]
    assert "write: 1 of 1 found, 1 as errors" in output
    assert "other line: 0 of 1 found, 0 as errors" in output
    assert "together: 1 errors, 0 warnings, 0 lines not judged" in output
    assert git("status", "--porcelain") == ""
    assert "lacks the commit" in first_try(tmp_path, "1" * 40).stderr


def test_a_missing_clone_is_named(tmp_path):
    result = first_try(tmp_path, "1" * 40)
    assert result.returncode == 1
    assert "some+one is not a git clone" in result.stderr
