import pickle
import sys

import pytest

from hand_bench import HandBenchError
from hand_bench.runtime.dependencies import explain_missing_modules, format_install_hint, require_modules


@pytest.mark.parametrize(
    ("module", "hint"),
    [
        ("av", "Run `python -m pip install av`."),
        ("timm", "In a clone of hand-bench, run `python -m pip install .`."),
    ],
)
def test_missing_module_error_has_command_without_quotes(monkeypatch, module, hint):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(HandBenchError) as raised:
        require_modules("numpy", module)
    expected = f"This needs {module}. {hint}"
    assert str(pickle.loads(pickle.dumps(raised.value))) == expected


def test_onnxruntime_hint_names_python_version(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    assert "no build for Python 3.15" in format_install_hint("onnxruntime")


def test_unrelated_import_error_is_unchanged():
    with pytest.raises(ModuleNotFoundError), explain_missing_modules():
        import no_such_library  # noqa: F401
