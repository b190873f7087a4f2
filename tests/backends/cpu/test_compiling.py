"""The disk cache may be missing, unwritable or damaged; the processor may lack wide vectors."""

import ctypes
import os
import runpy
import subprocess
import sys

import numba
import pytest
from numba.core import caching, registry

import cudascale
from cudascale.backends.cpu.jit import compiling, numba_internals
from cudascale.backends.cpu.kernels import driver


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def came_from_cache():
    """Makes the smallest kernel afresh, as a new process would, and checks that it runs."""
    kernel = compiling.Kernel(driver.locate.__wrapped__(), "trial")
    word = ctypes.c_int64()
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(kernel.address)(ctypes.addressof(word), 42, 0, 0, 0, 0, 0)
    assert word.value == 42
    return bool(kernel.compiled.cache_hits)


def flip_a_bit(data):
    middle = data.index(b"ELF" if b"ELF" in data else data[len(data) // 2 :]) + 100
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("nbi", lambda _: b""), ("nbi", lambda data: data[:-9]), ("nbc", lambda data: data[:99]), ("nbc", flip_a_bit)],
)
def test_a_damaged_entry_is_rebuilt(folder, suffix, damage):
    assert not came_from_cache()
    assert came_from_cache()
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert not came_from_cache()
    assert came_from_cache()


def test_loading_a_kernel_does_not_prepare_the_compiler(folder, monkeypatch):
    assert not came_from_cache()
    monkeypatch.setattr(registry.cpu_target.target_context, "refresh", None)
    assert came_from_cache()


def test_other_code_or_another_processor_is_not_served_from_the_cache(folder, monkeypatch):
    assert not came_from_cache()
    monkeypatch.setattr(compiling, "_fingerprint", lambda: "other")
    assert not came_from_cache()


@pytest.mark.parametrize(
    ("owner", "method"), [(caching._CacheLocator, "ensure_cache_path"), (caching.IndexDataCacheFile, "_open_for_write")]
)
def test_kernels_work_where_no_folder_or_no_file_can_be_written(folder, monkeypatch, owner, method):
    def refuse(*_):
        raise PermissionError  # File modes would not stop root.

    monkeypatch.setattr(owner, method, refuse)
    assert not came_from_cache()
    assert not list(folder.rglob("*.nb?"))


ON_A_PLAIN_PROCESSOR = """
import cudascale, numpy as np
halves = np.arange(2**16).astype(np.uint16).view(np.float16).reshape(256, 256)
for image in halves, halves[:, 1:]:  # Means of neighbours are all ties.
    with np.errstate(invalid="ignore"):
        means = image[:, :254].astype(np.float32).reshape(256, -1, 2).mean(axis=2).astype(np.float16)
    assert np.array_equal(cudascale.scale(image[:, :254], width=127, height=256, filter="area"), means, equal_nan=True)
"""


def test_every_float16_on_a_processor_with_no_instruction_for_it_and_no_home_folder():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "HOME": os.path.join(os.devnull, "missing")}
    subprocess.run([sys.executable, "-c", ON_A_PLAIN_PROCESSOR], env=environment, check=True)


@pytest.mark.parametrize("name", ["caching.Cache._load_overload", "caching.Cache._index_key", "cgutils.memset"])
def test_a_numba_that_lacks_a_private_name_is_refused(monkeypatch, name):
    monkeypatch.delattr(f"numba.core.{name}")
    with pytest.raises(cudascale.Error, match=f"Numba .* is not supported .*{name.rpartition('.')[2]}"):
        runpy.run_path(numba_internals.__file__)


def test_only_a_failure_of_the_disk_is_passed_over_in_saving(folder, monkeypatch):
    monkeypatch.setattr(caching.CompileResultCacheImpl, "reduce", lambda *_, new_parameter: None)
    with pytest.raises(TypeError, match="new_parameter"):
        came_from_cache()


def test_a_damaged_index_that_cannot_be_replaced(folder, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    assert not came_from_cache()
    (index,) = folder.rglob("*.nbi")
    index.write_bytes(b"")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", refuse)
    assert not came_from_cache()
