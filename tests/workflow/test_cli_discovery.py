import os
import sys

import pytest
from workflow_support import CALLEE, CALLER, CLEAN, HAZARD, git, notebook

from inplace_lint.sources import roots
from inplace_lint.workflow import pipeline


@pytest.mark.parametrize("repository", [True, False])
def test_gitignore(project, repository):
    if repository:
        git(project.root, "init")
    project.write({".gitignore": "runs/\n*_old.py\n", "lib/.gitignore": "!kept_old.py\n", "../.gitignore": "main.py\n"})
    project.write(dict.fromkeys(["main.py", "runs/copy.py", "lib/net_old.py", "lib/kept_old.py"], HAZARD))
    assert project.flagged() == ["lib/kept_old.py", "main.py"]
    assert project.flagged("lib") == ["lib/kept_old.py"]
    assert project.flagged("runs", "lib/net_old.py") == ["lib/net_old.py", "runs/copy.py"]
    assert len(project.flagged("--no-respect-gitignore")) == 4


def commit_all(folder):
    for command in (["init"], ["add", "--force", "."], ["commit", "-m", "Start"]):
        git(folder, *command)


def test_a_tracked_file_is_checked_and_followed_though_it_matches_gitignore(project, monkeypatch):
    project.write({".gitignore": "models/\n", "train.py": CALLER.replace("helpers", "models.net")})
    project.write({"models/net.py": CALLEE, "models/déjà vu.ipynb": notebook(HAZARD), "models/gone.py": HAZARD})
    commit_all(project.root)
    project.write({"models/untracked.py": HAZARD})
    os.remove("models/gone.py")
    assert project.flagged() == ["models/déjà vu.ipynb", "models/net.py"]
    assert project.flagged("train.py") == ["models/net.py"]
    monkeypatch.setenv("GIT_DIR", ".git")  # as in a hook
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    project.write({".gitignore": "net.py\nuntracked.py\n"})
    assert project.flagged("models") == ["models/déjà vu.ipynb", "models/net.py"]


def test_other_exclusions_still_hold_for_tracked_files(project):
    names = ["kept.py", "old/a.py", "old.py", "py311/a.py", "x/site-packages/a.py", "hidden.py", "a.txt"]
    project.write({".gitignore": "*\n", ".ignore": "hidden.py\n", "py311/pyvenv.cfg": ""})
    project.write(dict.fromkeys(names, HAZARD))
    commit_all(project.root)
    assert project.flagged("--exclude", "old,old.py") == ["kept.py"]


def test_each_nested_repository_says_what_it_tracks(project):
    project.write({".gitignore": "vendor/\n"})
    for folder in ("clone", "vendor/module"):
        project.write({f"{folder}/.gitignore": "net.py\n", f"{folder}/net.py": HAZARD})
        commit_all(project.root / folder)
    commit_all(project.root)
    assert project.flagged() == ["clone/net.py", "vendor/module/net.py"]


def test_asking_git_runs_nothing_that_the_repository_names(project):
    project.write({".gitignore": "*.py\n", "main.py": HAZARD})
    commit_all(project.root)
    git(project.root, "config", "core.fsmonitor", "touch ran; true")
    assert project.flagged() == ["main.py"]
    assert not os.path.exists("ran")
    git(project.root, "ls-files")
    assert os.path.exists("ran")


def test_a_git_that_cannot_answer_gets_a_warning(project, monkeypatch):
    project.write({"main.py": CLEAN})
    commit_all(project.root)
    project.write({".git/index": "torn"})
    assert "are not checked, because git failed: " in project.lint().err
    monkeypatch.setenv("PATH", "")
    outcome = project.lint()
    assert outcome.status == 0
    assert "are not checked, because cannot run git: " in outcome.err


def test_naming_many_folders_lists_the_working_directory_once(project, monkeypatch):
    os.remove("pyproject.toml")
    names = [f"part{number}/a.py" for number in range(20)]
    project.write(dict.fromkeys([*names, "main.py"], ""))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    assert project.found(*names) == []
    assert listed.count(str(project.root)) == 1


def test_environments_are_known_by_their_content(project):
    skipped = ["py311/bin/a.py", "conda/bin/a.py", "x/site-packages/a.py", ".ipynb_checkpoints/a.py", "._main.py"]
    kept = [".scripts/a.py", "DOS.PY", "dist/a.py", "env/a.py"]
    project.write({"py311/pyvenv.cfg": "", "conda/conda-meta/history": "", **dict.fromkeys(skipped + kept, HAZARD)})
    assert project.flagged() == kept
    assert project.flagged("--force-exclude", *skipped[:4], *kept) == kept


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("old", "a.py new/b.py"),
        ("./old/", "a.py new/b.py new/old/c.py"),
        ("b.py", "a.py new/old/c.py"),
        ("new/*.py", "a.py old/b.py"),
        ("**/old/**", "a.py new/b.py"),
        ("new/**/b.py", "a.py new/old/c.py old/b.py"),
        ("{a,c}.py,old", "new/b.py"),
        ("project", "a.py new/b.py new/old/c.py old/b.py"),
    ],
)
def test_exclude_patterns(project, pattern, left):
    files = ["a.py", "new/b.py", "new/old/c.py", "old/b.py"]
    project.write(dict.fromkeys(files, HAZARD))
    assert project.flagged("--exclude", pattern) == left.split()
    assert project.flagged("--exclude", pattern, "--force-exclude", *files) == left.split()


def test_a_named_file_is_checked_unless_exclusion_is_forced(project):
    project.write({"old/train": HAZARD})
    project.configure('exclude = ["old"]')
    assert project.flagged("old/train") == ["old/train"]
    assert project.flagged("old/train", "--force-exclude") == []
    assert project.flagged("--stdin-filename", "old/a.py", "--force-exclude", stdin=HAZARD.encode()) == []


def test_a_changed_callee_shows_the_hazard_in_its_unchanged_caller(project):
    project.write({"main.py": CALLER, "helpers.py": CALLEE, "other.py": HAZARD})
    assert project.found("helpers.py") == project.found("main.py") == ["helpers.py:2 IPL101"]
    assert "::: main.py:" in project.lint("helpers.py").out


def test_no_finding_points_into_an_excluded_file(project):
    project.write({"main.py": CALLER, "helpers.py": CALLEE})
    assert project.found("--exclude", "helpers.py") == []


def test_overlapping_paths_and_nested_projects_report_once(project):
    project.write({"sub/pyproject.toml": "", "sub/a.py": HAZARD})
    assert project.found(".", "sub", "sub/a.py", "./sub/../sub/a.py") == ["sub/a.py:5 IPL101"]


@pytest.mark.parametrize(
    ("cwd", "path", "root", "seen"),
    [
        (".", "one/pkg/sub/a.py", "one/pkg", 3),
        ("one", "pkg/sub/a.py", "one", 4),
        (".", "two", "two", 1),
        (".", "loose.py", ".", 1),
    ],
)
def test_projects_that_share_a_home_folder_stay_apart(project, monkeypatch, cwd, path, root, seen):
    names = ["one/train.py", "one/pkg/__init__.py", "one/pkg/sub/__init__.py", "one/pkg/sub/a.py", "two/b.py"]
    project.write(dict.fromkeys([*names, "loose.py"], ""))
    git(project.root, "init")  # dotfiles
    monkeypatch.setattr(roots, "_shared_folders", lambda: {str(project.root)})
    requests, analyze = [], pipeline.analyze
    monkeypatch.setattr(pipeline, "analyze", lambda request: requests.append(request) or analyze(request))
    monkeypatch.chdir(cwd)
    assert project.lint(path).status == 0
    assert [(request.root, len(request.project_files)) for request in requests] == [(str(project.root / root), seen)]
    assert not (project.root / ".inplace_lint_cache").exists()


def test_links_neither_loop_nor_hide_the_rest(project):
    project.write({"main.py": HAZARD})
    for link, target in [("again", "."), ("loop.py", "loop.py"), ("gone.py", "nowhere.py")]:
        os.symlink(target, link)
    report = project.report()
    assert [finding["path"] for finding in report["findings"]] == ["main.py"]
    assert [(error["path"], error["message"]) for error in report["errors"]] == [
        ("gone.py", "cannot read: broken symbolic link"),
        ("loop.py", "cannot read: symbolic link loop"),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8(project, capfd):
    project.write({"main.py": CLEAN, "\udcb2\udce2.py": HAZARD, "\udcb2.csv": "", "\udcb2/a.py": HAZARD})
    outcome = project.lint()
    assert (outcome.status, outcome.out.count("the path is not valid UTF-8")) == (1, 2)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("sign", [".git/HEAD", "setup.py", "LICENSE"])
def test_a_loose_script_leaves_the_clones_beside_it_alone(project, sign):
    (project.root / "pyproject.toml").unlink()
    project.write({"helpers.py": CALLEE, "own/train.py": CLEAN, f"code/clone/{sign}": "", "code/clone/a.py": CALLER})
    assert project.found("helpers.py") == []
    project.write({"own/train.py": CALLER})
    assert project.found("helpers.py") == ["helpers.py:2 IPL101"]


def test_a_loose_script_imports_from_a_clone_that_it_names(project):
    (project.root / "pyproject.toml").unlink()
    script = "import sys; sys.path.append('tools-main')\n" + CALLER
    project.write({"train.py": script, "tools-main/LICENSE": "", "tools-main/helpers.py": CALLEE})
    assert project.found("train.py") == ["tools-main/helpers.py:2 IPL101"]
