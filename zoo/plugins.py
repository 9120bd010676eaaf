"""Importing code that registers models. The user chooses that code, by naming it or by installing it."""

import functools
import importlib
import importlib.util
import os
import sys
import warnings
from pathlib import Path

from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath

ENTRY_POINTS = "hand_bench.models"


def load_plugin(source: StrPath) -> None:
    """Import a file or a module, so that its calls of `zoo.register` run. A second call does nothing.

    `source` is a `.py` path, or the name of a module that is installed or in the current directory.
    """
    text = os.fspath(source)
    if text.endswith(".py") or not all(part.isidentifier() for part in text.split(".")):
        return _import_file(Path(text).expanduser())
    _append_to_sys_path(Path.cwd())
    try:
        importlib.import_module(text)
    except ModuleNotFoundError as error:
        if not f"{text}.".startswith(f"{error.name}."):  # the plugin is there, but what it imports is not
            raise
        raise HandBenchError(f"There is no module {text} to load as a plugin. Give its .py file.") from error


@functools.cache
def load_installed_plugins() -> None:
    """Import every module that an installed package lists in the entry point group `hand_bench.models`."""
    from importlib.metadata import entry_points  # slow to import, and built-in names do not need it

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:  # one broken package must not take away the other models
            warnings.warn(f"The installed plugin {entry.value} did not load: {error!r}", stacklevel=2)


def _import_file(path: Path) -> None:
    file = path.resolve()
    if file.suffix != ".py" or not file.is_file():
        raise HandBenchError(f"The plugin {path} is not a .py file that exists, nor the name of a module.")
    _append_to_sys_path(file.parent)
    # Under its own name it is imported only once, and spawned processes find it too.
    spec = importlib.util.find_spec(file.stem) if file.stem.isidentifier() else None
    if spec and spec.origin and Path(spec.origin).resolve() == file:
        importlib.import_module(file.stem)
    else:
        _import_with_generated_name(file)


@functools.cache
def _import_with_generated_name(file: Path) -> None:
    """For a file such as `my-net.py`, which is not a module's name, or `test.py`, whose name is taken."""
    spec = importlib.util.spec_from_file_location(f"hand_bench_plugin_{len(sys.modules)}", file)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _append_to_sys_path(directory: Path) -> None:
    """A plugin can import the files beside it. They are searched last, so that they hide no library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()
