import pytest
from workflow_support import CALLEE, CALLER, HAZARD, OPT_IN, WARNING


@pytest.fixture
def mixed(project):
    project.write({"a.py": HAZARD, "lib/b.py": WARNING, "lib/c.py": OPT_IN})
    return project


@pytest.mark.parametrize(
    ("table", "flags", "flagged"),
    [
        ('select = ["IPL106"]', "", "lib/b.py"),
        ('extend-select = ["IPL151"]\nignore = ["saved-tensor-overwritten"]', "", "lib/b.py lib/c.py"),
        ('ignore = ["IPL101"]', "--select IPL101", "a.py"),
        ('ignore = ["IPL101"]', "--extend-select IPL101", "a.py lib/b.py"),
        ('select = ["ALL"]', "--ignore IPL10", "lib/c.py"),
        ('select = ["IPL106"]', "--isolated", "a.py lib/b.py"),
        ('exclude = ["lib"]', "", "a.py"),
        ('exclude = ["lib"]', "--exclude a.py", "lib/b.py"),
        ('exclude = ["lib"]', "--extend-exclude a.py", ""),
        ('extend-exclude = ["lib"]', "--exclude a.py", ""),
        ('per-file-ignores = { "lib/*" = ["IPL1"] }', "", "a.py"),
        ('per-file-ignores = { "b.py" = ["IPL101"] }', "", "a.py lib/b.py"),
        ('per-file-ignores = { "!lib/**" = ["ALL"] }', "", "lib/b.py"),
    ],
)
def test_settings_and_the_flags_that_override_them(mixed, table, flags, flagged):
    mixed.configure(table)
    assert mixed.flagged(*flags.split()) == flagged.split()


def test_each_file_takes_its_nearest_table(mixed):
    mixed.configure('select = ["IPL101"]')
    mixed.configure('select = ["IPL151"]\nfail-on = "warning"', "lib")
    assert mixed.flagged() == mixed.flagged("a.py", "lib/b.py", "lib/c.py") == ["a.py", "lib/c.py"]
    assert mixed.lint("lib").status == 1
    assert mixed.lint("lib", "--fail-on", "error").status == 0


@pytest.mark.parametrize("other", ["[tool.black]\n", "name = {{ cookiecutter.name }}\n", 'dev = ["inplace-lint"]\n'])
def test_a_pyproject_without_our_table_is_passed_over(mixed, other):
    mixed.configure('select = ["IPL151"]')
    mixed.write({"lib/pyproject.toml": other})
    assert mixed.flagged("lib") == ["lib/c.py"]


def test_patterns_start_at_the_config_wherever_the_run_starts(mixed, monkeypatch):
    mixed.configure('select = ["ALL"]\nexclude = ["lib/b.py"]')
    monkeypatch.chdir("lib")
    assert mixed.flagged() == ["c.py"]


@pytest.mark.parametrize("heading", ["", "[tool.inplace-lint]\n"])
def test_config_flag(mixed, heading):
    mixed.configure('select = ["IPL101"]')
    mixed.write({"ci/lint.toml": heading + 'select = ["IPL151"]'})
    assert mixed.flagged("--config", "ci/lint.toml") == ["lib/c.py"]
    assert mixed.lint("--config", "ci/lint.toml", "--isolated").status == 2
    assert mixed.lint("--config", "none.toml").err == "error: none.toml: cannot read: no such file or directory\n"


def test_source_roots(project):
    project.write({"scripts/main.py": CALLER, "libs/core/helpers.py": CALLEE})
    project.configure('src = ["libs/*"]')
    assert project.found("scripts") == ["libs/core/helpers.py:2 IPL101"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.inplace-lint]\nselct = []", "unknown key `selct`; did you mean `select`?"),
        ("[tool.inplace-lint]\nfail_on = 'error'", "unknown key `fail_on`; did you mean `fail-on`?"),
        ("[tool.inplace-lint]\npython = './evil'", "unknown key `python`"),
        ("[tool.inplace-lint]\nignore = ['IPL100']", "`ignore`: unknown rule `IPL100`; did you mean `IPL101`?"),
        ("[tool.inplace-lint.per-file-ignores]\n'a.py' = ['leaf']", "did you mean `leaf-write`?"),
        ("[tool.inplace-lint]\nselect = 'ALL'", "`select` must be a list of strings, not 'ALL'"),
        ("[tool.inplace-lint]\nfail-on = 'never'", '`fail-on` must be "error" or "warning", not \'never\''),
        ("[tool.inplace_lint]\nselect = []", "did you mean `[tool.inplace-lint]`?"),
        ("[tool.inplace-lint]\nselect = [ALL]", "not valid TOML"),
        ("[tool.inplace-lint\nselect = []", "not valid TOML"),
    ],
)
def test_a_wrong_config_is_one_line_and_status_2(mixed, text, message):
    mixed.write({"pyproject.toml": text})
    outcome = mixed.lint()
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert outcome.err.startswith("error: pyproject.toml: ")
    assert message in outcome.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows(mixed, encoding):
    mixed.write({"pyproject.toml": '# café\r\n[tool.inplace-lint]\r\nexclude = ["lib\\\\b.py"]\r\n'.encode(encoding)})
    assert mixed.flagged() == ["a.py"]
