"""The planning flags, read from what users type on the command line or pass in Python."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, TypedDict, TypeVar, get_args

import numpy as np

from tilec.ir.dtypes import DType
from tilec.ir.engine import Engine
from tilec.ir.errors import TilecError
from tilec.ir.sizes import format_size, parse_size
from tilec.ir.target import Capacity, Target
from tilec.ir.view import Shape
from tilec.planner.settings import Buffering, Objective, Settings
from tilec.plans.pixels import Normalisation
from tilec.targets import engines_of, load_target

Value = TypeVar("Value")
# A dictionary, one `NAME=VALUE`, or several.
Pairs = Mapping[str, Any] | str | Sequence[str] | None
Requantize = Literal["exact", "shift"]

_INPUT_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")


class PlanningFlags(TypedDict, total=False):
    target: str | PathLike[str] | Target
    l1: int | str | None
    l2: int | str | None
    l3: int | str | None
    weight_memory: int | str | None
    objective: str
    buffering: str
    no_fuse: bool
    tile: Pairs
    effort: float
    inputs: Mapping[str, Any] | str | PathLike[str] | None
    dim: Pairs
    shape: Pairs
    input_type: Pairs
    carry: Pairs
    engine: Pairs
    requantize: str
    pixels: Pairs
    quantized_io: bool


@dataclass(frozen=True)
class Request:
    settings: Settings
    dims: dict[str, int]
    shapes: dict[str, Shape]
    types: dict[str, DType]
    carries: dict[str, str]  # From an output to the input that it becomes.
    notices: tuple[str, ...]
    requantize: Requantize = "exact"
    pixels: dict[str, Normalisation] = field(default_factory=dict)
    quantized_io: bool = False
    target_source: str | None = None  # The name or the file, where one was given.
    inputs_source: str | None = None


def read_flags(flags: PlanningFlags) -> Request:
    for key in flags.keys() - PlanningFlags.__annotations__.keys():
        raise TilecError(f"{key!r} is not a planning keyword; use {', '.join(PlanningFlags.__annotations__)}")
    target, notices = load_target(flags.get("target", "siracusa")), list[str]()
    effort = flags.get("effort", 1.0)
    if not (isinstance(effort, int | float) and math.isfinite(effort) and effort > 0):
        raise TilecError(f"--effort: {effort!r} is not a positive number; 1 is the default, and 10 searches longer")
    engines = engines_of(target)
    settings = Settings(
        target,
        engines,
        _budget("--l1", flags.get("l1"), target.l1, notices),
        _budget("--l2", flags.get("l2"), target.l2, notices),
        _budget("--l3", flags.get("l3"), target.l3, notices),
        _one_of("--objective", flags.get("objective", "cycles"), get_args(Objective)),
        _one_of("--buffering", flags.get("buffering", "auto"), get_args(Buffering)),
        not flags.get("no_fuse", False),
        _pins(flags.get("tile")),
        effort,
        *_engine_choice(flags.get("engine"), engines),
        _budget("--weight-memory", flags.get("weight_memory"), target.weight_memory, notices) or 0,
    )
    return Request(
        settings,
        _pairs("--dim", flags.get("dim"), "batch=4", _extent),
        _pairs("--shape", flags.get("shape"), "input=1x3x96x96", _shape),
        _pairs("--input-type", flags.get("input_type"), "input=int8", _input_type),
        _pairs("--carry", flags.get("carry"), "OUTPUT=INPUT", str),
        tuple(notices),
        _one_of("--requantize", flags.get("requantize", "exact"), get_args(Requantize)),
        _pairs("--pixels", flags.get("pixels"), "image=0/255 or image=124,116,104/58,57,57", _normalisation),
        bool(flags.get("quantized_io", False)),
        _source(flags.get("target")),
        _source(flags.get("inputs")),
    )


def _source(given: Any) -> str | None:
    return str(given) if isinstance(given, str | PathLike) else None


def _budget(flag: str, size: int | str | None, memory: Capacity, notices: list[str]) -> int | None:
    if size is None:
        return memory.free_bytes
    if str(size).strip().lower() == "min":
        return None
    budget = parse_size(size, flag)
    if budget > memory.free_bytes:
        notices.append(f"{flag} {size} is a what-if: the target leaves only {format_size(memory.free_bytes)} free")
    return budget


def _one_of(flag: str, value: Any, known: Sequence[Any]) -> Any:
    if (word := str(value).strip().lower()) not in known:
        raise TilecError(f"{flag}: {value!r} is unknown; use {', '.join(known)}")
    return word


def _texts(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _pairs(flag: str, given: Pairs, example: str, read: Callable[[Any], Value]) -> dict[str, Value]:
    items = given.items() if isinstance(given, Mapping) else [text.rsplit("=", 1) for text in _texts(given or [])]
    pairs: dict[str, Value] = {}
    for item in items:
        try:
            name, value = item[0], read(item[1])
        except (IndexError, TypeError, ValueError):
            raise TilecError(f"{flag}: cannot read {'='.join(map(str, item))!r}; write it like {example}") from None
        if pairs.setdefault(name, value) != value:
            raise TilecError(f"{flag}: {name!r} is given two values; give it one")
    return pairs


def _engine_choice(given: Pairs, engines: Sequence[Engine]) -> tuple[str, dict[str, str]]:
    """The engine of every layer, and those of single layers."""
    texts = [f"{layer}={name}" for layer, name in given.items()] if isinstance(given, Mapping) else _texts(given or [])
    overall = {_one_of("--engine", text, ("auto", "cluster")) for text in texts if "=" not in text}
    if len(overall) > 1:
        raise TilecError("--engine: it is given both auto and cluster; give one")
    names = ("auto", *(engine.name for engine in engines))
    pins = ["".join(text.lower().split()) for text in texts if "=" in text]
    by_layer = _pairs("--engine", pins, "conv3=cluster", lambda name: _one_of("--engine", name, names))
    return overall.pop() if overall else "auto", by_layer


def _extent(value: Any) -> int:
    extent = int(str(value))
    if extent < 0:
        raise ValueError
    return extent


def _shape(value: Any) -> Shape:
    return tuple(map(_extent, re.split(r"[xX*,\u00d7]", value.strip("()[] ,")) if isinstance(value, str) else value))


def _input_type(value: Any) -> DType:
    name: str = _one_of("--input-type", value if isinstance(value, str) else np.dtype(value).name, _INPUT_TYPES)
    return np.dtype(name)


def _normalisation(value: Any) -> Normalisation:
    """`MEAN/STD`, or a pair of numbers or lists."""
    parts = [part.strip("()[] ").split(",") for part in value.split("/")] if isinstance(value, str) else value
    mean, std = (tuple(map(float, np.ravel(part))) for part in parts)
    return Normalisation(mean, std)


def _pins(given: Pairs) -> dict[str, dict[str, int]]:
    items = given.items() if isinstance(given, Mapping) else [text.partition(":")[::2] for text in _texts(given or [])]
    pins: dict[str, dict[str, int]] = {}
    for layer, sizes in items:
        listed = sizes if isinstance(sizes, Mapping) else [pair.strip() for pair in str(sizes).split(",")]
        read = _pairs("--tile", listed, "conv3:h=8,c=16", _extent)
        pins.setdefault(layer.strip().lower(), {}).update({axis.strip().lower(): n for axis, n in read.items()})
    return pins
