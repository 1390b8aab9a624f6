"""tilec fits ONNX models into the scratchpads of PULP chips.

plan = tilec.plan("model.onnx", l1="64k")
outputs = plan.run(inputs)
plan.emit("firmware")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilec import backend
    from tilec.api import Plan, load_plan, plan
    from tilec.frontend.registry import op
    from tilec.frontend.tensor import Tensor
    from tilec.ir.errors import FitError, IndexRangeError, ModelError, OperatorCrashError, TilecError

__all__ = [
    "FitError",
    "IndexRangeError",
    "ModelError",
    "OperatorCrashError",
    "Plan",
    "Tensor",
    "TilecError",
    "backend",
    "load_plan",
    "op",
    "plan",
]

# Loaded on first use, so that `tilec --help` waits for none of them.
_HOMES = {
    "plan": "api",
    "load_plan": "api",
    "Plan": "api",
    "op": "frontend.registry",
    "Tensor": "frontend.tensor",
    **dict.fromkeys(("FitError", "IndexRangeError", "ModelError", "OperatorCrashError", "TilecError"), "ir.errors"),
}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return import_module("tilec.backend")
    if name == "op":  # The later declaration wins, so the built-in ones must come before the user's.
        import_module("tilec.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'tilec' has no attribute {name!r}")
    return getattr(import_module(f"tilec.{_HOMES[name]}"), name)
