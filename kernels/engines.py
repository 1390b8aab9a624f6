"""The engines that a target can name, and what their methods owe the emitter."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tilec.ir.engine import Engine, Method, full_name
from tilec.ir.errors import TilecError
from tilec.ir.schedule import Call
from tilec.ir.target import Target
from tilec.kernels.site import Invocation

EngineMaker = Callable[[Any, Target], Engine]
Maker = TypeVar("Maker", bound=EngineMaker)
_MAKERS: dict[str, EngineMaker] = {}


@dataclass(frozen=True)
class CFunction:
    """It takes `int32_t core` and then `parameters`, and holds no barrier.

    One that `can_fail` returns 1 for an index out of range, and else 0.
    """

    kind: str  # The stem of its name.
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    can_fail: bool = False


class ChipMethod(Method):
    headers: ClassVar[tuple[Path, ...]] = ()  # What its code includes. They are copied beside the runtime.
    # If it `is_awaited`, the C statements that make its engine ready for a run, wait for all of its calls, and wait
    # for all but the latest.
    opening_code: ClassVar[str] = ""
    await_code: ClassVar[str] = ""
    await_earlier_code: ClassVar[str] = ""

    @abstractmethod
    def code(self, call: Call) -> Invocation[CFunction]: ...


def chip_method(method: Method) -> ChipMethod:
    if not isinstance(method, ChipMethod):
        raise TilecError(f"the method {full_name(method)} has no code for the chip; emit with --engine cluster")
    return method


def engine(name: str) -> Callable[[Maker], Maker]:
    """Declare the engine that a target's table `[engines.NAME]` stands for. It is made from that and the target."""

    def register(maker: Maker) -> Maker:
        _MAKERS[name] = maker
        return maker

    return register


def declared_engines() -> Mapping[str, EngineMaker]:
    return _MAKERS
