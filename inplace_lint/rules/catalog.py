"""All rules, found by looking in `checks/`."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from inplace_lint.rules import checks
from inplace_lint.rules.rule import Rule


@cache
def all_rules() -> dict[str, Rule]:
    """The rules by code, in order."""
    modules = (importlib.import_module(f"{checks.__name__}.{m.name}") for m in pkgutil.iter_modules(checks.__path__))
    rules: list[Rule] = [module.RULE for module in modules]
    return {rule.code: rule for rule in sorted(rules, key=lambda rule: rule.code)}
