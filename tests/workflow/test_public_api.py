import pytest
from workflow_support import CALLEE, CALLER, HAZARD, OPT_IN, WARNING

import inplace_lint


def test_the_api_returns_what_the_command_line_prints(project):
    project.write({"a.py": HAZARD, "b.py": WARNING, "c.py": OPT_IN, "d.py": b"\0"})
    project.configure('ignore = ["IPL106"]')
    result = inplace_lint.check(project.root, extend_select=["IPL151"], verify=False)
    printed = project.report("--extend-select", "IPL151")["findings"]
    assert [finding.code for finding in result.findings] == ["IPL101", "IPL151"]
    assert [(f.message, f.location.line) for f in result.findings] == [(f["message"], f["line"]) for f in printed]
    assert [error.path for error in result.errors] == [str(project.root / "d.py")]
    assert (result.files, result.exit_status) == (4, 1)


def test_check_source(project):
    project.write({"helpers.py": CALLEE})
    (finding,) = inplace_lint.check_source(CALLER, "main.py", verify=False).findings
    assert finding.location.path == str(project.root / "helpers.py")
    (finding,) = inplace_lint.check_source("# coding: latin-1\n" + HAZARD.replace("out", "输出"), verify=False).findings
    assert "输出" in finding.message
    assert inplace_lint.check_source(HAZARD, ignore="IPL101").exit_status == 0


def test_wrong_usage_raises(project):
    with pytest.raises(inplace_lint.UsageError, match="did you mean `IPL101`"):
        inplace_lint.check(select=["IPL100"])


def test_every_public_name_loads():
    assert all(getattr(inplace_lint, name) for name in inplace_lint.__all__)
    assert not hasattr(inplace_lint, "no_such_name")
