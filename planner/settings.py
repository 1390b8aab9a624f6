"""What the planner is asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tilec.ir.engine import Engine
from tilec.ir.target import Target

Objective = Literal["cycles", "traffic", "memory"]
Buffering = Literal["auto", "single", "double"]


@dataclass(frozen=True)
class Settings:
    """A size of None asks for the least that works."""

    target: Target
    engines: tuple[Engine, ...]  # The target's. The last one takes any layer.
    l1_bytes: int | None
    l2_bytes: int | None
    l3_bytes: int | None
    objective: Objective = "cycles"
    buffering: Buffering = "auto"
    fuse: bool = True
    pins: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    effort: float = 1.0
    engine: str = "auto"
    engine_pins: Mapping[str, str] = field(default_factory=dict)  # By layer.
    weight_memory_bytes: int = 0
    progress: Callable[[str], None] = field(default=lambda _: None, compare=False)
