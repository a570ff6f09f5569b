"""`inplace-lint rule`: list the rules, or explain one."""

import sys
from typing import Annotated

import typer

from inplace_lint.cli.messages import failures_as_one_line
from inplace_lint.report import write_text
from inplace_lint.report.output import terminal_of
from inplace_lint.report.rule_page import rule_level, rule_page
from inplace_lint.rules.catalog import all_rules
from inplace_lint.workflow.selection import expand


def complete_rule(incomplete: str) -> list[str]:
    """Complete the last selector of a comma-separated list."""
    done, comma, last = incomplete.rpartition(",")
    words = ["ALL", *all_rules(), *(rule.name for rule in all_rules().values())]
    return [done + comma + word for word in words if word.startswith(last)]


def rule(
    selector: Annotated[
        str | None,
        typer.Argument(metavar="[RULE]", help="A code, prefix or name.", autocompletion=complete_rule),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Explain every rule.")] = False,
) -> None:
    """Explain a rule, or list them all."""
    with failures_as_one_line():
        if selector is None and not everything:
            write_text(sys.stdout, _listing())
            return
        codes = sorted(expand([selector or "ALL"], "rule"))
        _print_markdown("\n".join(rule_page(all_rules()[code]) for code in codes))


def _listing() -> str:
    rules = all_rules().values()
    width = max((len(rule.name) for rule in rules), default=0)
    return "".join(f"{rule.code}  {rule.name:{width}}  {rule_level(rule):7}  {rule.summary}\n" for rule in rules)


def _print_markdown(text: str) -> None:
    if not terminal_of(sys.stdout).color:
        write_text(sys.stdout, text)
        return
    from rich.console import Console
    from rich.markdown import Markdown

    console = Console()
    with console.capture() as captured:
        console.print(Markdown(text, code_theme="ansi_dark"))
    write_text(sys.stdout, captured.get())
