"""What users wrote for the first release must keep its meaning. That release wrote the baseline: keep it as it is."""

import shutil

from workflow_support import CHECKOUT


def test_an_old_baseline_config_and_comments_hide_the_same_findings(project):
    shutil.copytree(CHECKOUT / "tests/workflow/fixtures/first_release", project.root, dirs_exist_ok=True)
    assert project.found() == ["comments/lines.py:51 IPL101", "comments/lines.py:61 IPL101"]
    assert "in 11 files checked; 7 suppressed; 10 in the baseline" in project.lint().out
    assert project.found("configured") == []
    assert project.flagged("configured", "--isolated", "--select", "IPL1") == [
        "configured/gate.py",
        "configured/old.py",
        "configured/vendor/net.py",
    ]
