"""The `rule` command, and pages that must keep up with the code."""

import re
import runpy

from workflow_support import CHECKOUT

from inplace_lint.rules.catalog import all_rules
from inplace_lint.workflow.config import Config

DOCS = CHECKOUT / "docs"


def test_rule_pages_are_current():
    pages = runpy.run_path(str(CHECKOUT / "tools/rule_pages.py"))["pages"]()
    assert {page.name: page.read_text("utf-8") for page in (DOCS / "rules").glob("*.md")} == pages, "run `make docs`"


def test_rule_by_code_or_name(project):
    page = project.run("rule", "IPL201").out
    assert page.startswith("# IPL201 step-before-backward\n")
    assert all_rules()["IPL201"].doc.strip().splitlines()[-1].strip() in page
    assert project.run("rule", "step-before-backward").out == page
    assert page in project.run("rule", "--all").out
    assert project.run("rule", "IPL200").status == 2


def test_rule_listing(project):
    rows = [line.split()[:3] for line in project.run("rule").out.splitlines()]
    assert [row[0] for row in rows] == list(all_rules())
    assert ["IPL151", "function-not-differentiable", "opt-in"] in rows


def test_every_flag_and_key_is_documented(project):
    def flags(text):
        return set(re.findall(r"--[a-z][a-z-]+", text))

    assert flags(project.run("check", "--help").out) <= flags((DOCS / "cli.md").read_text("utf-8"))
    configuration = (DOCS / "configuration.md").read_text("utf-8")
    assert [key for key in Config.__struct_encode_fields__ if f"| `{key}` |" not in configuration] == []
