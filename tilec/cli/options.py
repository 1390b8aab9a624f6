"""The planning flags, declared once for all commands."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a self-contained HTML report.")]

# Name: type, placeholder, help.
_PLANNING_FLAGS: dict[str, tuple[Any, str, str]] = {
    "target": (str, "NAME|FILE", "siracusa (the default), gap9, or a TOML file."),
    "l1": (str, "SIZE", "L1 for tiles and scratch: 64k, 65536 or min. Default: what the target leaves free."),
    "l2": (str, "SIZE", "L2 for the arena and the weights, or min."),
    "l3": (str, "SIZE", "L3 for what cannot fit L2, or min."),
    "weight_memory": (str, "SIZE", "The accelerator's weight SRAM that this network may use; 0 forbids it."),
    "objective": (str, "GOAL", "cycles (the default), traffic or memory."),
    "buffering": (str, "MODE", "auto (the default), single or double."),
    "no_fuse": (bool, "", "Run layer by layer, with every result going back to L2."),
    "tile": (list[str], "LAYER:AXIS=N,...", "Pin tile sizes, as in conv3:h=8,c=16. Repeatable."),
    "engine": (list[str], "ENGINE", "auto (the default), cluster, or LAYER=ENGINE. Repeatable."),
    "requantize": (str, "MODE", "exact (the default), or shift: within one step, and faster on an accelerator."),
    "effort": (float, "X", "Scale the solver's time. Default 1."),
    "inputs": (Path, "FILE", "Sample inputs: an .npz by ONNX name, or an .npy for a model with one input."),
    "dim": (list[str], "NAME=N", "Fix an open dimension. Repeatable."),
    "shape": (list[str], "INPUT=1x3x96x96", "Fix an input's shape. Repeatable."),
    "input_type": (list[str], "INPUT=int8", "The input holds integers though the file says float. Repeatable."),
    "pixels": (list[str], "INPUT=MEAN/STD", "The input becomes a camera's bytes, channels last. Repeatable."),
    "quantized_io": (bool, "", "Take and give the integers of a quantised model, not floats."),
    "carry": (list[str], "OUTPUT=INPUT", "In firmware, the output becomes that input of the next run. Repeatable."),
}


def flag_name(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def with_planning_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags to `command`, whose parameter `flags` gets those that were given."""
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(flag_name(name), metavar=metavar or None, help=text)],
        )
        for name, (kind, metavar, text) in _PLANNING_FLAGS.items()
    ]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _PLANNING_FLAGS}
        command(flags={name: value for name, value in given.items() if value not in (None, [])}, **arguments)

    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "flags"]
    wrapper.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return wrapper
