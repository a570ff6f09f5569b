"""A rule's documentation as Markdown, for `inplace-lint rule` and the manual."""

from __future__ import annotations

import inspect

from inplace_lint.rules.rule import Rule


def rule_level(rule: Rule) -> str:
    return rule.level if rule.default else "opt-in"


def rule_page(rule: Rule) -> str:
    summary = rule.summary[:1].upper() + rule.summary[1:].removesuffix(".")
    status = "On by default." if rule.default else f"Off by default; turn it on with `--extend-select {rule.code}`."
    return f"# {rule.code} {rule.name}\n\n{summary}.\n\nLevel: {rule.level}. {status}\n\n{inspect.cleandoc(rule.doc)}\n"
