"""Turn codes, prefixes, names and `ALL` into a set of rules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from inplace_lint.rules.catalog import all_rules
from inplace_lint.workflow.usage import UsageError, suggestion


def default_codes() -> frozenset[str]:
    return frozenset(code for code, rule in all_rules().items() if rule.default)


def matching(selector: str) -> frozenset[str]:
    """The codes that a selector stands for. None, if it is unknown."""
    rules = all_rules()
    upper = selector.strip().upper()
    if upper == "ALL":
        return frozenset(rules)
    name = upper.lower().replace("_", "-")
    return frozenset(c for c, rule in rules.items() if rule.name == name or (len(upper) >= 3 and c.startswith(upper)))


def expand(selectors: Iterable[str], where: str) -> frozenset[str]:
    """All the codes that the selectors stand for. Raises `UsageError`, which starts with `where`."""
    codes: set[str] = set()
    for selector in selectors:
        found = matching(selector)
        if not found and selector.strip().upper() != "ALL":
            raise UsageError(f"{where}: {unknown_rule(selector)}")
        codes |= found
    return frozenset(codes)


def unknown_rule(selector: str) -> str:
    rules = all_rules()
    upper = selector.strip().upper()
    valid = ["ALL", *rules, *(rule.name for rule in rules.values())]
    if upper.startswith("IPL") and upper[3:].isdecimal() and len(upper) == len("IPL101") and rules:
        # Codes of one family are nearer to each other than their spelling shows.
        valid = [min(rules, key=lambda code: (code[3] != upper[3], abs(int(code[3:]) - int(upper[3:]))))]
    return f"unknown rule `{selector}`{suggestion(selector, valid)}"


def apply_layer(
    codes: frozenset[str], select: Sequence[str] | None, extend_select: Sequence[str], ignore: Sequence[str]
) -> frozenset[str]:
    """Apply the config's selection, or the command line's. The narrower selector wins, and `ignore` wins a tie."""
    if select is not None:
        codes = frozenset()
    steps = [(selector, False) for selector in (*(select or ()), *extend_select)]
    steps += [(selector, True) for selector in ignore]
    for selector, removes in sorted(steps, key=lambda step: (_narrowness(step[0]), step[1])):
        codes = codes - matching(selector) if removes else codes | matching(selector)
    return codes


def _narrowness(selector: str) -> int:
    upper = selector.strip().upper()
    if upper == "ALL":
        return 0
    return len(upper) if upper.startswith("IPL") else len("IPL101")
