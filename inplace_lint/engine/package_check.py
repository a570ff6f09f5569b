"""Check a file with the source of the installed packages that it uses.

Every entry point first runs without them, so that no package can cost a finding, its level or its budget. Those whose
gradients pass through unknown code then run again, and what involves a package is added.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from inplace_lint.engine import garbage
from inplace_lint.engine.configurations import UNREAD_CONFIG
from inplace_lint.engine.drafts import Draft, DraftLabel, DraftNote, FileResult
from inplace_lint.engine.earlier_runs import EarlierRuns
from inplace_lint.engine.entry_check import Again, Effort, EntryCheck
from inplace_lint.engine.file_check import FileCheck, summed
from inplace_lint.engine.packages import Packages
from inplace_lint.engine.recording import SKIPPED_SOURCE, RecordingProject
from inplace_lint.entries.candidates import Entry
from inplace_lint.rules.catalog import all_rules
from inplace_lint.syntax import ir
from inplace_lint.syntax.reads import asked_so_far
from inplace_lint.syntax.spot import Spot

_PARTS_OF_A_HAZARD = ("saved", "write", "defined", "read")


def check_with_packages(
    path: str, project: RecordingProject, codes: frozenset[str], earlier: EarlierRuns, without: Effort, within: Effort
) -> FileResult:
    """The two efforts share no summary, since a procedure does other things once its callees are in sight."""
    module = project.module(path)
    if module is None:
        return FileResult()
    check = FileCheck(path, module, project, codes, without, earlier)
    first = check.run_all()
    unknown_calls = check.unknown_calls
    first = replace(first, gaps=(*first.gaps, *_unread_configs(path, project)))
    if not unknown_calls:
        return first
    project.reads_packages = True
    packages = project.packages
    # These runs share a budget for the source that they read, so they are recalled together.
    key = repr([(entry.key, again.refused) for entry, again in unknown_calls])
    work = partial(_run_again, EntryCheck(path, module, project, codes, within), unknown_calls)
    second = earlier.recall(key, FileResult, lambda it: not it.failures, work)
    doubts = {(draft.code, draft.cause) for draft in first.drafts if draft.is_doubtful}
    added = (_told_to_the_user(draft, packages, (draft.code, draft.cause) in doubts) for draft in second.drafts)
    gaps = first.gaps
    if second.failures or SKIPPED_SOURCE in asked_so_far():
        message = "the code of installed packages was not followed to its end"
        gaps += (DraftNote("fuel", message, unknown_calls[0][1].call),)
    return replace(
        first,
        drafts=(*first.drafts, *filter(None, added)),
        called=(*first.called, *(spot for spot in second.called if packages.name_of(spot.path))),
        gaps=gaps,
        work=replace(first.work, steps=first.work.steps + second.work.steps),
    )


def _run_again(check: EntryCheck, unknown_calls: list[tuple[Entry, Again]]) -> FileResult:
    results = []
    for entry, again in unknown_calls:
        run = check.run(entry, None, frozenset(again.refused))
        check.learn(entry, run)
        results.append(run.result)
        garbage.collect_if_worth_it()
    return summed(results)


def _unread_configs(path: str, project: RecordingProject) -> Iterator[DraftNote]:
    """A gap at the file's first class, for each config that may build one of its classes and could not be read."""
    reasons = dict.fromkeys(reason for each in project.unread_configs.values() for reason in each)
    if reasons and (module := project.module(path)):
        first = next((node for node in module.body if isinstance(node, ir.ClassDef)), module)
        yield from (DraftNote(UNREAD_CONFIG, reason, Spot(path, first.at)) for reason in reasons)


def _told_to_the_user(draft: Draft, packages: Packages, was_in_doubt: bool) -> Draft | None:
    """The draft at a line of the project, or None if no package has a part in it or the user can do nothing."""
    parts = [draft.spot, *(label.spot for label in draft.related if label.role in _PARTS_OF_A_HAZARD)]
    owners = [packages.name_of(spot.path) for spot in parts]
    if not (any(owners) or was_in_doubt):
        return None
    if draft.remedy is not None:
        edits_a_package = any(packages.name_of(change.path) for change in draft.remedy.changes)
        remedy = None if edits_a_package else replace(draft.remedy, help="")
        draft = replace(draft, help=draft.remedy.help or draft.help, remedy=remedy)
    if (package := owners[0]) is None:
        return draft
    spot = next((spot for spot in (*reversed(draft.calls), *parts) if not packages.name_of(spot.path)), None)
    if spot is None or (all(owners) and not _is_worth_telling(draft)):
        return None
    notes = draft.assumptions
    if all(owners) and all_rules()[draft.code].level == "error":  # its authors have run it, in some configuration
        notes += (DraftNote("caller", f"`{package}` does not rule this use out by other means", spot, is_weak=True),)
    is_write = not draft.code.startswith("IPL4") and any(label.role == "saved" for label in draft.related)
    inside = DraftLabel("write" if is_write else "via", draft.label, draft.spot)
    return replace(
        draft,
        message=f"in `{package}`, {draft.message}",
        label=f"this leads into `{package}`",
        help=f"work around it here, or change the installed package's source: {draft.help}",
        spot=spot,
        cause=spot,
        related=(),
        assumptions=notes,
        remedy=draft.remedy and replace(draft.remedy, safe=False),
    ).with_labels((inside, *draft.related))


def _is_worth_telling(draft: Draft) -> bool:
    """Of a hazard that lies wholly in packages. A guess about the caller is the usual ground of a NaN rule."""
    return all_rules()[draft.code].default and (draft.code.startswith("IPL4") or not draft.speculative)
