"""Tests on an unknown string. `name == "wgan-gp"` decides `name.startswith("wgan")` and `"gp" in name`."""

from __future__ import annotations

from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import SymbolicInfo
from inplace_lint.tape.guards import Guard

MAX_RELATED = 16


def has_text(m: Machine, facts: SymbolicInfo, place: str, text: str) -> Guard:
    """Whether an unknown string `contains`, `startswith` or `endswith` some text."""
    if (place, text) not in facts.answers:
        facts.derive("texts")
        facts.answers[place, text] = m.guards.fresh()
        relate(m, facts, (place, text))
    return facts.answers[place, text]


def relate(m: Machine, facts: SymbolicInfo, question: tuple[str, str]) -> None:
    """Rule out the answers to a new question that those to earlier ones forbid."""
    for other in list(facts.answers)[-MAX_RELATED:]:
        match other:
            case ("==" | "contains" | "startswith" | "endswith" as kind, str(text)) if other != question:
                for known, asked in ((question, (kind, text)), ((kind, text), question)):
                    if (follows := _follows(known, asked)) is not None:
                        m.tape.impossible.append(m.guards.both(facts.answers[known], facts.answers[asked] ^ follows))


def _follows(known: tuple[str, str], asked: tuple[str, str]) -> bool | None:
    (kind, text), (place, part) = known, asked
    if place == "==":
        return None
    holds = part in text if place == "contains" else bool(getattr(text, place)(part))
    if kind == "==" or (holds and place in ("contains", kind)):
        return holds
    return False if kind == place != "contains" and not getattr(part, place)(text) else None
