"""The library leaves its host process's environment as it found it."""

import os
import sys
from pathlib import Path

import pytest

from cudascale.memory import devices


@pytest.mark.parametrize("named", [True, False], ids=["named", "default"])
def test_cupy_gets_a_writable_cache_and_the_variable_is_put_back(monkeypatch, tmp_path, named):
    (tmp_path / "cupy.py").write_text("import os\nCACHE = os.environ['CUPY_CACHE_DIR']\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)  # Only so that the real one, or none, is put back afterwards.
    del sys.modules["cupy"]
    unwritable = os.path.join(os.devnull, "missing")
    monkeypatch.delenv("CUPY_CACHE_DIR", raising=False)
    monkeypatch.setenv("CUPY_CACHE_DIR" if named else "HOME", unwritable)
    before = dict(os.environ)
    cupy = devices.load_cupy.__wrapped__()
    assert dict(os.environ) == before
    Path(cupy.CACHE, "kernel.cubin").touch()
