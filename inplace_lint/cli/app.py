"""The commands, and the rule that `inplace-lint PATH` means `inplace-lint check PATH`.

No module with a command postpones its annotations, since typer would compile each of them several times.
"""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from inplace_lint.cli.check import check
from inplace_lint.cli.rule import rule
from inplace_lint.cli.run import register as register_run
from inplace_lint.report import write_text
from inplace_lint.version import VERSION, build


class _CheckByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own_options = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        if args and args[0] not in self.commands and args[0].partition("=")[0] not in own_options:
            args = ["check", *args]
        elif not args and not ctx.resilient_parsing:  # completion must still offer the commands
            args = ["check"]
        return super().parse_args(ctx, args)


class _GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default = "Help"
                if parameter.param_type_name == "argument":
                    default = "Arguments"
                    record = parameter.metavar or record[0], record[1]  # typer would add its Python type
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or default, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


app = typer.Typer(
    cls=_CheckByDefault,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # boxes cut long flags short, and break an error over lines
)


def _print_version(asked: bool) -> None:
    if asked:
        write_text(sys.stdout, f"inplace-lint {VERSION} ({build()})\n")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find in-place writes that break PyTorch autograd, and the patterns that turn a loss into NaN.

    `inplace-lint PATH...` is short for `inplace-lint check PATH...`; see `inplace-lint check --help`.
    """


app.command(cls=_GroupedHelp)(check)
app.command()(rule)
register_run(app)
