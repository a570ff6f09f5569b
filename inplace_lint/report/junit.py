"""JUnit XML: a suite for each file, and a failed test for each finding."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from inplace_lint.findings import FileError, Location
from inplace_lint.report.report import Report, file_line
from inplace_lint.report.terminal import printable


def render(report: Report) -> str:
    root = Element("testsuites", name="inplace-lint")
    suites: dict[str, Element] = {}

    def add(outcome: str, check: str, where: Location | FileError, message: str, story: list[str]) -> None:
        # XML cannot hold control characters, not even escaped.
        path, place = printable(report.relative(where.path)), printable(report.place(where))
        if path not in suites:
            suites[path] = SubElement(root, "testsuite", name=path)
        attributes = {"name": f"{check} {place}", "classname": path, "file": path, "line": str(file_line(where))}
        case = SubElement(suites[path], "testcase", attributes)
        detail = SubElement(case, outcome, type=check, message=printable(message))
        detail.text = "\n".join(map(printable, [f"{place}: {message}", *story]))

    for finding in report.findings:
        add("failure", finding.code, finding.location, f"{finding.name}: {finding.message}", report.story(finding))
    for kind, level, error in report.problems():
        add("error" if level == "error" else "failure", kind, error, error.message, [])
    if not suites:  # some consumers take a report with no test for a broken one
        suite = SubElement(root, "testsuite", name="inplace-lint")
        SubElement(suite, "testcase", name="no findings", classname="inplace-lint")
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}\n'
