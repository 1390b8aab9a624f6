"""Checks `--tile` and `--engine` against the model's layers.

`--tile conv3:h=40` on a layer of 32 rows is refused with its axes: "it has h=1..32, w=1..32, c=1..16".
"""

from tilec.ir.errors import TilecError
from tilec.ir.graph import Layer
from tilec.planner.settings import Settings
from tilec.planner.timeline import Timeline

_LISTED_LAYERS = 12


def check_pins(timeline: Timeline, settings: Settings) -> None:
    layers = {name: layer for layer, name in timeline.names.items()}
    for name in settings.engine_pins:
        _named(layers, name, "--engine")
    for name, sizes in settings.pins.items():
        extents = {loop.name: loop.extent for loop in _named(layers, name, "--tile").loops}
        for axis, size in sizes.items():
            if not 1 <= size <= extents.get(axis, 0):
                axes = ", ".join(f"{loop}=1..{extent}" for loop, extent in extents.items()) or "no axes"
                raise TilecError(f"--tile: {name} cannot take {axis}={size}; it has {axes}")


def _named(layers: dict[str, Layer], name: str, flag: str) -> Layer:
    if name not in layers:
        known = ", ".join(list(layers)[:_LISTED_LAYERS]) + (", ..." if len(layers) > _LISTED_LAYERS else "")
        raise TilecError(f"{flag}: there is no layer {name!r}; use an id from the plan's table ({known})")
    return layers[name]
