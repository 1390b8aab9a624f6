"""The vector instructions that kernels are built for. They come from the CPU, unless TILEC_VECTORS names others."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding

from tilec.ir.dtypes import DType
from tilec.ir.errors import TilecError


@dataclass(frozen=True)
class Form:
    name: str
    vector_bytes: int
    features: tuple[str, ...] = ()  # What the CPU must have, by LLVM's names.

    @property
    def is_x86(self) -> bool:
        return bool(self.features)

    @property
    def has_vnni(self) -> bool:
        return any("vnni" in feature for feature in self.features)

    @property
    def has_masks(self) -> bool:
        return "avx512bw" in self.features

    @property
    def registers(self) -> int:
        return 32 if self.has_masks else 16

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
FORMS = {  # The best first.
    form.name: form
    for form in (
        Form("avx512-vnni", 64, (*_AVX512, "avx512vnni")),
        Form("avx512", 64, _AVX512),
        Form("avx2-vnni", 32, (*_AVX2, "avxvnni")),
        Form("avx2", 32, _AVX2),
        Form("portable", 16),
    )
}


@cache
def runnable_forms() -> list[str]:
    present = llvmlite.binding.get_host_cpu_features()
    return [name for name, form in FORMS.items() if all(map(present.get, form.features))]


def host_form() -> Form:
    name = os.environ.get("TILEC_VECTORS", "").strip().lower() or runnable_forms()[0]
    if name not in runnable_forms():
        raise TilecError(f"TILEC_VECTORS: this CPU cannot run {name!r}; use {', '.join(runnable_forms())}, or unset it")
    return FORMS[name]
