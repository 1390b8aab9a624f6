"""The command line that gives a plan."""

import shlex
from collections.abc import Iterator, Mapping

from tilec.ir.memories import BUDGETS
from tilec.ir.sizes import format_size
from tilec.plans.flags import Request


def plan_command(model: str, request: Request) -> str:
    """Flags that have their defaults are left out."""
    words = ["tilec", "plan", f"./{model}" if model.startswith("-") else model]
    for flag, value in _flags(request):
        words += [flag] if value is None else [flag, value]
    return shlex.join(words)


def _flags(request: Request) -> Iterator[tuple[str, str | None]]:
    settings = request.settings
    if (target := request.target_source or settings.target.name) != "siracusa":
        yield "--target", target
    for name in BUDGETS:
        if (size := getattr(settings, f"{name}_bytes")) != getattr(settings.target, name).free_bytes:
            yield f"--{name.replace('_', '-')}", "min" if size is None else format_size(size)
    choices = (
        ("--objective", settings.objective, "cycles"),
        ("--buffering", settings.buffering, "auto"),
        ("--engine", settings.engine, "auto"),
        ("--requantize", request.requantize, "exact"),
        ("--effort", _number(settings.effort), "1"),
        ("--inputs", request.inputs_source, None),
    )
    yield from ((flag, value) for flag, value, default in choices if value != default)
    switches = {"--no-fuse": not settings.fuse, "--quantized-io": request.quantized_io}
    yield from ((flag, None) for flag, is_set in switches.items() if is_set)
    yield from (("--tile", pin_text(layer, sizes)) for layer, sizes in settings.pins.items())
    pairs: dict[str, Mapping[str, object]] = {
        "--engine": settings.engine_pins,
        "--dim": request.dims,
        "--shape": {name: "x".join(map(str, shape)) for name, shape in request.shapes.items()},
        "--input-type": request.types,
        "--pixels": {
            name: "/".join(",".join(map(_number, figures)) for figures in (x.mean, x.std))
            for name, x in request.pixels.items()
        },
        "--carry": request.carries,
    }
    yield from ((flag, f"{name}={value}") for flag, given in pairs.items() for name, value in given.items())


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def pin_text(layer: str, sizes: Mapping[str, int]) -> str:
    return f"{layer}:{','.join(f'{axis}={size}' for axis, size in sizes.items())}"
