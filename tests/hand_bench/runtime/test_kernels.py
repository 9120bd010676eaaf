import os
import subprocess
import sys


def test_kernel_runs_where_no_cache_can_be_written(tmp_path):
    # A file at the path of each cache directory stops even root from writing there.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    program = tmp_path / "program.py"
    program.write_text("from hand_bench.runtime.kernels import kernel\nprint(kernel(lambda x: x + 1)(41))\n")
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    run = subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True)
    assert run.stdout == "42\n", run.stderr
