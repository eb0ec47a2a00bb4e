"""The disk cache: a hit saves the compile, and any fault costs a compile and nothing else."""

import errno
import os
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
from coopkit._compiler import cache, gpu, toolkit
from coopkit._cuda.runtime.kernel import Kernel
from coopkit._dtypes import int32, int64
from coopkit._ring import bind

from ..support.backends import EMULATOR
from ..support.emulator.device import EmulatedDevice
from ..support.processes import ROOT, output_of, start


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("COOPKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_result_is_computed_once_for_each_key(folder):
    assert cache.cached("a", lambda: ("name", b"code")) == ("name", b"code")
    assert cache.cached("a", lambda: "again") == ("name", b"code")
    assert cache.cached("b", lambda: "other") == "other"


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:10], lambda b: b[:32], lambda b: b[:-1], lambda b: b + b"\0", lambda b: b[:-1] + b"?"],
    ids=["empty", "cut in the checksum", "cut after it", "one byte short", "one byte long", "one byte changed"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    cache.cached("key", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("key", lambda: b"second") == b"second"
    assert cache.cached("key", lambda: b"third") == b"second"


def test_a_file_is_never_written_under_its_own_name(folder):
    """A reader that has opened it, or that comes during the write, would see a part."""
    cache.cached("key", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(b"damaged")
    with path.open("rb") as reader:
        assert cache.cached("key", lambda: b"second") == b"second"
        assert reader.read() == b"damaged"
    assert list(folder.iterdir()) == [path] and cache.cached("key", lambda: b"third") == b"second"


def test_concurrent_writers_leave_one_whole_file(folder):
    payloads = [bytes([k]) * 200_000 for k in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for turn in range(10):
            results = pool.map(lambda payload, turn=turn: cache.cached(f"key {turn}", lambda: payload), payloads)
            assert set(results) <= set(payloads)
            assert cache.cached(f"key {turn}", lambda: b"lost") in payloads
    assert len(list(folder.iterdir())) == 10


def _failing(code):
    def fail(*arguments, **options):
        raise OSError(code, "refused")

    return fail


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    cache.cached("old", lambda: 1)
    monkeypatch.setattr(tempfile, "mkstemp", _failing(errno.EROFS))  # permissions would not stop root
    assert [cache.cached("old", lambda: 2), cache.cached("new", lambda: 3), cache.cached("new", lambda: 4)] == [
        1,
        3,
        4,
    ]


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    monkeypatch.setattr(cache.os, "replace", _failing(errno.ENOSPC))
    assert cache.cached("key", lambda: 1) == 1
    assert not list(folder.iterdir())


def test_a_file_where_the_folder_should_be(folder):
    folder.write_text("not a folder")
    assert [cache.cached("key", lambda: 1), cache.cached("key", lambda: 2)] == [1, 2]


def test_an_empty_setting_turns_the_cache_off(monkeypatch):
    monkeypatch.setenv("COOPKIT_CACHE_DIR", "")
    assert [cache.cached("key", lambda: 1), cache.cached("key", lambda: 2)] == [1, 2]


def test_the_default_folder_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("COOPKIT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "coopkit"


def test_an_edit_elsewhere_keeps_the_machine_code_but_one_to_the_compiler_does_not(tmp_path):
    program = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import numpy as np, coopkit
        from coopkit._compiler import cpu
        class Mine:
            dt, zero, add = np.int64, 0, lambda a, b: a ^ b
        made, machine_code = [], cpu._machine_code
        cpu._machine_code = lambda *arguments: made.append(1) or machine_code(*arguments)
        print(coopkit.reduce(np.arange(7), Mine), bool(made))
    """
    shutil.copytree(ROOT / "coopkit", tmp_path / "coopkit")
    for edited, printed in [
        ("warp.py", "7 True"),
        ("_cpu/ops/reduce.py", "7 False"),
        ("_compiler/cpu_code.py", "7 True"),
    ]:
        with open(tmp_path / "coopkit" / edited, "a") as file:
            file.write("# edited\n")
        assert output_of(start(program, tmp_path, COOPKIT_CACHE_DIR=tmp_path / "cache")) == printed


def test_another_toolchain_misses(folder, monkeypatch):
    cache.cached("key", lambda: 1)
    monkeypatch.setattr(cache, "_toolchain", lambda packages: "another release")
    assert cache.cached("key", lambda: 2) == 2


def test_a_folder_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("COOPKIT_CACHE_DIR", "~/x")
    cache.cached("key", lambda: 1)
    assert len(list((tmp_path / "x").iterdir())) == 1


def test_an_edit_of_our_source_misses(folder, tmp_path, monkeypatch):
    (deep := tmp_path / "coopkit" / "_cuda" / "ops").mkdir(parents=True)
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "coopkit" / "_compiler" / "cache.py"))
    monkeypatch.setattr(cache, "_toolchain", cache._toolchain.__wrapped__)
    results = []
    for text in ("WIDTH = 1", "WIDTH = 2", "WIDTH = 1"):
        (deep / "scan.py").write_text(text)
        results.append(cache.cached("key", lambda: len(results)))
    assert results == [0, 1, 0]


@pytest.mark.parametrize("part", ["nvvm", "nvJitLink"])
def test_a_toolkit_that_is_no_wheel_is_told_by_its_files(part, folder, tmp_path, monkeypatch):
    (tmp_path / "nvvm").touch(), (tmp_path / "nvJitLink").touch()
    monkeypatch.setattr(gpu, "load_nvidia_dynamic_lib", lambda name: SimpleNamespace(abs_path=str(tmp_path / name)))
    names = set()
    for build in (b"12.9", b"13.0 and longer"):
        (tmp_path / part).write_bytes(build)
        names.add(toolkit.__wrapped__())
    assert len(names) == 2


def test_the_toolkit_is_looked_for_again_after_an_install_or_a_new_setting(folder, tmp_path, monkeypatch):
    (packages := tmp_path / "packages").mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages)])
    names = [toolkit.__wrapped__()]
    changes = [lambda: None, lambda: os.utime(packages, (1, 1)), lambda: monkeypatch.setenv("CUDA_HOME", "elsewhere")]
    for number, change in enumerate(changes):
        (library := packages.parent / f"libdevice{number}.bc").write_bytes(bytes(number))
        monkeypatch.setattr(gpu, "find_bitcode_lib", lambda name, library=library: str(library))
        change()
        names.append(toolkit.__wrapped__())
    assert names[0] == names[1] and len(set(names)) == 3


def test_a_key_that_holds_an_address_is_never_stored(folder):
    assert [cache.cached(cache.PROCESS_LOCAL, lambda: 1), cache.cached(cache.PROCESS_LOCAL, lambda: 2)] == [1, 2]


def test_the_key_tells_apart_all_that_changes_the_code():
    def key(cap=5, helper=min, table=(1, 2), dt=np.int64, zero=0, data=int32):
        steps = np.array(table)
        ring = SimpleNamespace(dt=dt, zero=zero, add=lambda a, b: helper(a + b + steps[1], cap))
        return bind(ring, (data,)).key

    changes = [{}, {"cap": 7}, {"helper": max}, {"helper": lambda a, b: a}, {"table": (1, 3)}, {"dt": np.int32}]
    changes += [{"zero": 1}, {"data": int64}]
    assert len({key(**change) for change in changes}) == len(changes)
    assert key() == key()
    assert cache.PROCESS_LOCAL not in key()


# Prints a capped sum for each cap, a maximum, and how many functions Numba had to compile.
PROGRAM = """
    import sys, numpy as np, coopkit, rings
    from numba.core import event

    def capped(cap):
        def limit(x):
            return min(x, cap)
        return type("Capped", (), {"dt": np.int32, "zero": 0, "add": lambda a, b: limit(a + b)})

    x = np.int32([3, 3, 3])
    with event.install_recorder("numba:compile") as compiles:
        print(coopkit.reduce(x, capped(int(sys.argv[1]))), coopkit.reduce(x, rings.Max()), bool(compiles.buffer))
"""


def test_processes_share_the_cache_safely(folder):
    racing = [start(PROGRAM, 5, PYTHONHASHSEED=seed) for seed in (1, 2)]
    assert [output_of(process)[:4] for process in racing] == ["5 3 "] * 2
    same, changed = start(PROGRAM, 5, PYTHONHASHSEED=3), start(PROGRAM, 7)
    assert (output_of(same), output_of(changed)) == ("5 3 False", "7 3 True")
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert output_of(start(PROGRAM, 5)) == "5 3 True"


# Prints for each ring its total and whether it was compiled, and then whether a CUDA package was imported.
NEEDY_RINGS = """
    import math, sys, numpy as np
    from tests.rings.test_ring_failures import fold
    from numba.core import event

    SMALL, LARGE = np.arange(8.0), np.arange(200_000.0)
    STRIDED = np.arange(48.0).reshape(8, 6)[:, ::6]

    def temporary(v):
        return np.full(300, v * 1.0).sum() / 300

    def listed(v):
        return [0.0, v * 1.0][1]

    for lift in (
        lambda v: SMALL[v & 7],
        lambda v: STRIDED[v & 7, 0] / 6,
        lambda v: math.gamma(v + 1.0) / math.gamma(v * 1.0) + math.sin(v) * 0,
        lambda v: LARGE[v & 7],
        temporary,
        listed,
    ):
        ring = type("Needy", (), {"dt": np.float64, "zero": 0, "add": lambda a, b: a + b, "lift": lift})
        with event.install_recorder("numba:compile") as compiles:
            print(round(fold(ring, [1, 2, 4])), bool(compiles.buffer), end=", ")
    print(any(name.split(".")[0] in ("numba_cuda", "cuda") for name in sys.modules))
"""


def test_code_that_needs_its_own_process_is_not_cached(folder):
    assert output_of(start(NEEDY_RINGS)) == "7 True, " * 6 + "False"
    assert output_of(start(NEEDY_RINGS)) == "7 False, " * 3 + "7 True, " * 3 + "False"


def test_the_kernels_of_a_call_compile_side_by_side_and_no_draft_runs(monkeypatch):
    """Each compile waits for two more to begin, which it would do for ever if they took turns."""
    started, three_have = [], threading.Event()

    def compile_ir(modules, arch):
        started.append(modules)
        if len(started) >= 3:
            three_have.set()
        assert three_have.wait(120)

    def start_compiling(device, kernel, tune, form):
        jobs.append(kernel.start_compiling(device.arch, tune, form))
        return jobs[-1]

    jobs, index = [], np.arange(5000) * 7 % 1000
    monkeypatch.setenv("COOPKIT_CACHE_DIR", "")
    monkeypatch.setattr(gpu, "ir_to_ptx", compile_ir)
    monkeypatch.setattr(gpu, "ptx_to_cubin", lambda ptx, arch: b"")
    monkeypatch.setattr(EmulatedDevice, "start_compiling", start_compiling)
    Kernel.start_compiling.cache_clear()
    try:
        sums = coopkit.scatter_add(*EMULATOR.to((np.ones(5000), index)), 1000, deterministic=True)
    finally:
        Kernel.start_compiling.cache_clear()
    assert EMULATOR.back(sums).tolist() == [5] * 1000
    assert jobs and not any(job.exception() for job in jobs)
