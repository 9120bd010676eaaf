"""The command's shell: finds subcommands through entry points, and turns user errors into messages."""

import difflib
import importlib.metadata
import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hand_bench.errors import HandBenchError
from hand_bench.runtime.dependencies import explain_missing_modules

ENTRY_POINTS = "hand_bench.commands"


class _Subcommands(TyperGroup):
    """Each entry point is a function or a Typer app, imported only on request."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [entry.name for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        for entry in importlib.metadata.entry_points(group=ENTRY_POINTS, name=cmd_name):
            loaded = _load_entry_point(entry)
            holder = typer.Typer(add_completion=False)
            if isinstance(loaded, typer.Typer):
                holder.add_typer(loaded, name=cmd_name, no_args_is_help=True)
            else:
                holder.command(cmd_name)(loaded)
            return typer.main.get_group(holder).commands[cmd_name]
        return None

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        # Typer suggests only commands that are already loaded, and none of ours is.
        names = self.list_commands(ctx)
        if args[0] not in names and (nearest := difflib.get_close_matches(args[0], names, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest[0]!r}?")
        return super().resolve_command(ctx, args)


def _load_entry_point(entry: importlib.metadata.EntryPoint) -> Any:
    try:
        return entry.load()
    except ModuleNotFoundError as error:
        package = entry.module.partition(".")[0]
        module_path = sys.modules[package].__file__ if package in sys.modules else None
        if module_path and error.name == ".".join(entry.module.split(".")[:2]):
            raise HandBenchError(
                f"{module_path} hides hand-bench's package {package!r}. Rename it, or take its directory off "
                "PYTHONPATH."
            ) from error
        raise


app = typer.Typer(
    cls=_Subcommands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _print_version(requested: bool) -> None:
    if requested:
        print(importlib.metadata.version("hand-bench"))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Datasets, models and one evaluator for hand parsing."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A user error ends it with one message and status 1."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(
            stream, io.TextIOWrapper
        ):  # redirected, Windows would use cp1252, which lacks most scripts
            encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with explain_missing_modules():
            app(arguments, prog_name="hand-bench")
    except (HandBenchError, OSError) as error:
        _exit_with_error(error)
    except MemoryError:
        _exit_with_error("Out of memory. Use a smaller batch size or image size.")
    except RuntimeError as error:
        if "torch" not in sys.modules or not isinstance(error, sys.modules["torch"].OutOfMemoryError):
            raise
        _exit_with_error("The GPU ran out of memory. Use a smaller batch size or image size.")


def _exit_with_error(message: object) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
