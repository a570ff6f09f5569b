"""Turn the drafts of all files into one list, with one finding for each cause."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping

from msgspec.structs import replace

from inplace_lint.engine.drafts import Draft, DraftNote, FileResult
from inplace_lint.syntax.spot import Spot

# One write, or one op, can answer to several rules of a family. The earliest here explains it best.
_WRITE_WARNINGS = [f"IPL{number}" for number in (303, 106, 302, 151)]
_WRITE_RULES = [f"IPL{number}" for number in (103, 105, 201, 202, 102, 101, 301, 104, 107)] + _WRITE_WARNINGS
_NUMBER_RULES = [f"IPL{number}" for number in (404, 405, 403, 402, 401, 453, 452, 451, 454)]
_FAMILIES = dict.fromkeys(_WRITE_RULES, "write") | dict.fromkeys(_NUMBER_RULES, "number")
_PRECEDENCE = _WRITE_RULES + _NUMBER_RULES


def merge(results: Mapping[str, FileResult], *, keeps_overruled: bool = False) -> list[Draft]:
    with_grad, without_grad = (
        _callers(results, lambda it: it.called),
        _callers(results, lambda it: it.called_without_grad),
    )

    for_inference = _callers(results, lambda it: it.inference_writes)

    def is_overruled(draft: Draft) -> bool:
        if draft.spot in for_inference and any(note.kind == "flag" for note in draft.assumptions):
            return True  # a trainer in sight sets the flag, and only under `no_grad`
        if draft.entry not in with_grad:
            return draft.entry in without_grad
        # A caller settles a guess only about its own run, so it must have come to the same code.
        return draft.speculative and not with_grad[draft.entry].isdisjoint(with_grad.get(draft.function, ()))

    drafts = [
        draft
        for path in sorted(results)
        for draft in results[path].drafts
        if keeps_overruled or not is_overruled(draft)
    ]
    autocast = _callers(results, lambda it: it.autocast)
    drafts = [_without_autocast(draft) if draft.uncast in autocast else draft for draft in drafts]
    drafts = sorted((_with_weak_guesses(it, for_inference) for it in drafts), key=_rank)
    merged: dict[tuple[str, Spot], Draft] = {}
    for draft in drafts:
        key = (_FAMILIES.get(draft.code, draft.code), draft.cause)
        if key not in merged:
            merged[key] = draft
            continue
        merged[key] = merged[key].with_other_runs()
        if merged[key].code == draft.code:
            merged[key] = merged[key].with_calls_of(draft.related)
    return list(merged.values())


def _without_autocast(draft: Draft) -> Draft:
    """A trainer in sight uses autocast. If another one does not, it has a draft of its own."""
    message = "this code is also trained without autocast, under which a copy is saved"
    note = DraftNote("caller", message, draft.uncast or draft.spot, is_weak=True)
    return replace(draft, assumptions=(*draft.assumptions, note))


def _with_weak_guesses(draft: Draft, for_inference: Container[Spot | None]) -> Draft:
    """A trainer in sight uses a whole model only for inference. That may be all that it is for."""

    def weakened(note: DraftNote) -> DraftNote:
        if note.kind == "trained" and note.spot in for_inference:
            return replace(
                note, message=f"{note.message}, and does not use it as the callers in sight do", is_weak=True
            )
        return note

    return replace(draft, assumptions=tuple(map(weakened, draft.assumptions)))


def _rank(draft: Draft) -> tuple[object, ...]:
    """Prefer the telling that assumes least."""
    precedence = _PRECEDENCE.index(draft.code) if draft.code in _PRECEDENCE else 0
    is_warning = draft.is_doubtful or draft.code in _WRITE_WARNINGS
    return is_warning, precedence, draft.is_doubtful, draft.speculative, draft.rank, len(draft.assumptions)


def _callers(
    results: Mapping[str, FileResult], called: Callable[[FileResult], tuple[Spot, ...]]
) -> dict[Spot | None, set[str]]:
    found: dict[Spot | None, set[str]] = {}
    for path, result in results.items():
        for spot in called(result):
            found.setdefault(spot, set()).add(path)
    return found
