"""Compiles kernels with Numba, and keeps the machine code in the user's cache folder.

Numba caches only functions that stand in a file, so each kernel gets a folder with a three-line module. Its name is a
hash of everything that the code depends on; nothing from a model is written into it.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs
from numba.extending import intrinsic

import tilec.kernels
from tilec.files import write_text
from tilec.ir.expr import Expr
from tilec.kernels.host.forms import Form
from tilec.kernels.host.llvm_text import print_kernel
from tilec.kernels.host.vectors import Helper
from tilec.kernels.site import Kernel

_KERNEL_MODULE = """\
@numba.cfunc("int64(int64, int64, int64)", cache=True)
def entry(arguments, core, cores):
    return body(arguments, core, cores)
"""
_lock = threading.RLock()
_loaded: dict[tuple[Kernel, Form], Any] = {}
compilations = 0  # Of this process; loading from the cache is none.


@cache
def _environment() -> str:
    printers = [
        *Path(tilec.kernels.__file__).parent.glob("*.py"),
        *Path(tilec.kernels.__file__).parent.glob("host/llvm_*.py"),
    ]
    cpu = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    facts = (numba.__version__, sys.version, cpu, [path.read_bytes() for path in sorted(printers)])
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="tilec-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def cached_entry(source: str, key: str, names: dict[str, Any]) -> Any:
    """The `entry` of a module made from `source`, which sees `names`. `key` stands for what they mean."""
    digest = hashlib.sha256(f"{_environment()}{source}{key}".encode()).hexdigest()[:32]
    folder = Path(os.environ.get("TILEC_CACHE_DIR") or platformdirs.user_cache_dir("tilec")) / digest
    with _lock:
        for repair in (False, True):
            try:
                if repair:
                    shutil.rmtree(folder)
                return _entry(folder, source, names)
            except Exception:  # A damaged entry can raise anything, and a read-only folder does too.
                continue
        return _entry(_temporary_folder() / digest, source, names)


def _entry(folder: Path, source: str, names: dict[str, Any]) -> Any:
    global compilations
    path, seal = folder / "module.py", folder / "seal"
    if seal.exists() and seal.read_text() != _fingerprint(folder):  # Numba would load damaged machine code.
        raise ValueError(f"{folder} is damaged")
    if not path.exists():
        write_text(path, source)
    module = sys.modules[f"tilec_{folder.name}"] = types.ModuleType(f"tilec_{folder.name}")
    vars(module).update(names, numba=numba, __file__=str(path))
    exec(compile(source, str(path), "exec"), vars(module))
    hits = module.entry.cache_hits if hasattr(module.entry, "cache_hits") else len(module.entry.stats.cache_hits)
    if not hits:
        compilations += 1
        write_text(seal, _fingerprint(folder))
    return module.entry


def _fingerprint(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*/*.nb[ci]")))).hexdigest()


def kernel_address(kernel: Kernel, form: Form) -> int:
    """Of a C function that takes the address of its arguments, the thread's number and the number of threads."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.call(print_kernel(builder.module, kernel, form), args)

    def typed(_: Any, arguments: Any, core: Any, cores: Any) -> tuple[Any, Callable[..., Any]]:
        return numba.int64(numba.int64, numba.int64, numba.int64), emit

    with _lock:
        if (entry := _loaded.get((kernel, form))) is None:
            entry = cached_entry(_KERNEL_MODULE, form.name + _spelled(kernel), {"body": intrinsic(typed)})
            _loaded[kernel, form] = entry
        return int(entry.address)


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
