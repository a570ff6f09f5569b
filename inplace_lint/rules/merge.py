"""Turn the drafts of all files into one list, with one finding for each cause."""

from __future__ import annotations

from collections.abc import Mapping

from inplace_lint.rules.drafts import Draft, FileResult, Spot

# One write can answer to several in-place rules. The earliest here explains it best.
_PRECEDENCE = (
    "IPL103",
    "IPL104",
    "IPL105",
    "IPL201",
    "IPL202",
    "IPL102",
    "IPL101",
    "IPL301",
    "IPL303",
    "IPL106",
    "IPL302",
    "IPL151",
)


def merge(results: Mapping[str, FileResult]) -> list[Draft]:
    with_grad = {spot for result in results.values() for spot in result.called}
    without_grad = {spot for result in results.values() for spot in result.called_without_grad}

    def is_overruled(draft: Draft) -> bool:
        if draft.entry in with_grad:
            return draft.speculative
        return draft.entry in without_grad

    drafts = [draft for path in sorted(results) for draft in results[path].drafts if not is_overruled(draft)]
    drafts.sort(key=_rank)
    merged: dict[tuple[str, Spot], Draft] = {}
    for draft in drafts:
        key = ("" if draft.code in _PRECEDENCE else draft.code, draft.cause)
        if key not in merged:
            merged[key] = draft
        elif merged[key].code == draft.code:
            merged[key] = merged[key].with_calls_of(draft.related)
    return list(merged.values())


def _rank(draft: Draft) -> tuple[int, bool, bool, bool]:
    """Prefer the telling that assumes least: a real backward, and no change to the defaults."""
    precedence = _PRECEDENCE.index(draft.code) if draft.code in _PRECEDENCE else 0
    is_assumed = any(label.role == "backward" and "any backward" in label.message for label in draft.related)
    return precedence, draft.speculative, ", when `" in draft.message, is_assumed
