"""Compiles kernels with Numba, and keeps the machine code in the user's cache folder.

Numba caches only functions that stand in a file, so each kernel gets a folder with a three-line module. Its name is a
hash of everything that the code depends on; nothing from a model is written into it. The folder is filled and sealed
in private and then renamed, so that other processes see all of it or nothing.
"""

import hashlib
import os
import shutil
import signal
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

import tilec.kernels
from tilec.files import draft_of
from tilec.ir.expr import Expr
from tilec.kernels.host.forms import Form
from tilec.kernels.host.llvm_text import print_kernel
from tilec.kernels.host.vectors import Helper
from tilec.kernels.site import Kernel

_KERNEL_MODULE = """\
@numba.njit("void()", cache=IS_CACHED, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def entry():
    print_kernel()
"""
_Level = type(numba.config.OPT)
_lock = threading.RLock()
_loaded: dict[tuple[Kernel, Form], tuple[Any, int]] = {}
compilations = 0  # Of this process; loading from the cache is none.


@cache
def _environment() -> str:
    """All that a kernel's machine code depends on, besides its own statements."""
    kernels = Path(tilec.kernels.__file__).parent
    printers = [*(kernels / f"{name}.py" for name in ("legalise", "formats", "maths")), *kernels.glob("host/llvm_*.py")]
    cpu = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    facts = (
        numba.__version__,
        str(numba.config.OPT),
        sys.version,
        cpu,
        [path.read_bytes() for path in sorted(printers)],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _digest(text: str) -> str:
    return hashlib.sha256(f"{_environment()}{text}".encode()).hexdigest()[:32]


def cached_entry(source: str, key: str, names: dict[str, Any]) -> Any:
    """The `entry` of a module made from `source`, which sees `names`. `key` stands for what they mean.

    The module passes `cache=IS_CACHED` to Numba.
    """
    folder = Path(os.environ.get("TILEC_CACHE_DIR") or platformdirs.user_cache_dir("tilec")) / _digest(source + key)
    with _lock, _postponing_ctrl_c():
        if os.path.isdir(folder):  # noqa: PTH112 (it also takes a folder that may not be searched)
            with suppress(Exception):  # A damaged entry can raise anything.
                if (folder / "seal").read_text() == _fingerprint(folder):  # Numba would load damaged machine code.
                    return _entry(folder, source, names)
            shutil.rmtree(folder, ignore_errors=True)
        try:
            return _new_entry(folder, source, names)
        except OSError:  # The disk is full, or read-only.
            return _entry(folder, source, names, is_cached=False)


def _new_entry(folder: Path, source: str, names: dict[str, Any]) -> Any:
    with draft_of(folder) as draft:
        draft.mkdir()
        (draft / "module.py").write_text(source, "utf-8")
        entry = _entry(draft, source, names)
        with suppress(OSError):  # Another process was quicker.
            (draft / "seal").write_text(_fingerprint(draft))
            draft.rename(folder)
        return entry


def _entry(folder: Path, source: str, names: dict[str, Any], is_cached: bool = True) -> Any:
    global compilations
    path = folder / "module.py"
    module = sys.modules[f"tilec_{folder.name}"] = types.ModuleType(f"tilec_{folder.name}")
    vars(module).update(names, numba=numba, IS_CACHED=is_cached, __file__=str(path))
    with global_compiler_lock:  # No other thread compiles while Numba's settings are changed.
        settings = numba.config.CACHE_DIR, numba.config.OPT
        numba.config.CACHE_DIR = ""  # NUMBA_CACHE_DIR would put the code outside the entry, and its seal.
        try:
            exec(compile(source, str(path), "exec"), vars(module))
        finally:
            numba.config.CACHE_DIR, numba.config.OPT = settings
    compilations += not module.entry.stats.cache_hits
    return module.entry


@contextmanager
def _postponing_ctrl_c() -> Iterator[None]:
    """LLVM calls back into Python, where a KeyboardInterrupt is dropped and leaves the code half made."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    presses: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: presses.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            signal.raise_signal(signal.SIGINT)


def _fingerprint(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*/*.nb[ci]")))).hexdigest()


def kernel_address(kernel: Kernel, form: Form) -> int:
    """Of a C function that takes the address of its arguments, the thread's number and the number of threads."""
    with _lock:
        if (kernel, form) not in _loaded:
            _loaded[kernel, form] = _compiled(kernel, form)
        return _loaded[kernel, form][1]


def _compiled(kernel: Kernel, form: Form) -> tuple[Any, int]:
    """The owner of the machine code, and its address. Numba's wrappers would take as long to compile as most kernels,
    so the kernel is a function beside Numba's own, and is called directly."""
    name = f"tilec_{_digest(form.name + _spelled(kernel))}"

    def emit(context: Any, *_: Any) -> Any:
        library = context.active_code_library
        print_kernel(module := library.create_ir_module(name), name, kernel, form)
        # Its loops are already vectorised and unrolled, so one round of the lightest passes does all there is to do.
        numba.config.OPT = _Level(min(numba.config.OPT, 1))
        library.add_ir_module(module)
        numba.config.OPT = _Level(0)
        return context.get_dummy_value()

    entry = cached_entry(_KERNEL_MODULE, name, {"print_kernel": intrinsic(lambda _: (numba.void(), emit))})
    return entry, entry.overloads[()].library.get_pointer_to_function(name)


@cache
def helper_address(helper: Helper, form: Form) -> int:
    return kernel_address(helper.kernel(), form)


def _spelled(kernel: Kernel) -> str:
    """Text that is equal for equal kernels, in any process."""
    numbers: dict[Expr, int] = {}
    parts: list[Any] = []

    def spell(item: Any) -> Any:
        if isinstance(item, tuple):
            return [spell(inner) for inner in item]
        if not isinstance(item, Expr):
            return [type(item).__name__, *map(spell, vars(item).values())]
        for part in item.walk() if item not in numbers else ():
            if part not in numbers:
                numbers[part] = len(numbers)
                parts.append((part.op, part.dtype.name, part.value, part.lanes, [numbers[x] for x in part.args]))
        return numbers[item]

    return repr(
        (spell(kernel.parameters), [x in kernel.pointers for x in kernel.parameters], spell(kernel.body), parts)
    )
