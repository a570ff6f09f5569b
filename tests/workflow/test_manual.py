"""The `rule` command, and pages that must keep up with the code."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

from workflow_support import CHECKOUT, COMMAND

from inplace_lint.rules.catalog import all_rules
from inplace_lint.workflow.config import Config

DOCS = CHECKOUT / "docs"


def read(page):
    return (DOCS / page).read_text("utf-8")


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

    assert flags(project.run("check", "--help").out) <= flags(read("cli.md"))
    configuration = read("configuration.md")
    assert [key for key in Config.__struct_encode_fields__ if f"| `{key}` |" not in configuration] == []


def test_the_walks_print_what_their_page_shows(project):
    shutil.copytree(CHECKOUT / "fixtures/walks", project.root, dirs_exist_ok=True)
    steps = re.findall(r"^\$ (?:python (\S+) 2>&1 \| )?inplace-lint (.*)\n([^$]*?)(?=^\$|^```)", read("walks.md"), re.M)
    assert len(steps) == read("walks.md").count("\n$ ")
    for script, command, shown in steps:
        arguments = shlex.split(command)
        if arguments[0] == "run":
            printed = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True).stderr
        else:
            log = subprocess.run([sys.executable, script], capture_output=True).stderr if script else b""
            printed = project.run("--no-verify", *arguments, stdin=log).out
        assert [line for line in shown.splitlines() if line not in printed] == [], printed


def test_every_link_has_its_page_and_heading():
    broken = []
    for page in (*CHECKOUT.glob("*.md"), *DOCS.rglob("*.md")):
        for path, heading in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if heading and target.exists() else []
            anchors = ["", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)]
            if not target.exists() or heading not in anchors:
                broken.append((page.name, path, heading))
    assert broken == []
