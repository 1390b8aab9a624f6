"""Does each operand of a call come from, or go to, the right bytes?

A route is the chain of tiles that transfers join, from the one that the kernel uses to the operand's home:

    weights in L3     L1 tile <- L2 tile <- home
    a result in L2    L1 tile -> home
    a tensor in L1    home
    a fused result    L1 tile, which a later call of the same stage reads

The tile at home must be the operand's view itself: for `x[:, 4:8]` of a float `x[10, 16]` at byte 1000, the offset 1016
and the strides (16, 1). Boxes are then positions in that view all along the route.
"""

from collections import defaultdict
from collections.abc import Sequence

from tilec.ir.schedule import Move, Rerun, Schedule, Span, Stage, Tile
from tilec.ir.view import Buffer, View
from tilec.validate.faults import require

Route = list[Tile]


def moves_by_stage(items: Sequence[Stage | Rerun]) -> dict[Stage, list[Move]]:
    """The transfers that serve each stage: its own, and what the stage before prefetches for it."""
    found: dict[Stage, list[Move]] = {}
    prefetches: list[Move] = []
    for item in items:
        if isinstance(item, Rerun):
            require(not prefetches, "a prefetch crosses into a loop or branch")
            found |= moves_by_stage(item.body)
            continue
        moves = [step for step in item.prologue + item.body + item.epilogue if isinstance(step, Move)]
        found[item] = prefetches + [move for move in moves if not move.for_next_stage]
        prefetches = [move for move in moves if move.for_next_stage]
        for move in prefetches:
            require(move.far.buffer.is_constant, f"{move.far.buffer.name!r} is prefetched, but is no constant")
    require(not prefetches, "a prefetch has no stage after it")
    return found


def check_routes(schedule: Schedule, stage: Stage, moves: Sequence[Move]) -> list[Route]:
    """Gives the routes of the last call's results, which are the only ones that leave the stage."""
    moves_of: dict[Tile, list[Move]] = defaultdict(list)
    for move in moves:
        moves_of[move.near].append(move)
    used: set[Tile] = set()

    def route(tile: Tile, view: View, inbound: bool) -> Route:
        name, way = f"a tile of {view.buffer.name!r}", "loaded" if inbound else "stored"
        tiles = [tile]
        while tile.strides is None:
            require(tile.buffer is view.buffer, f"{name} belongs to another buffer")
            sides = {(move.far, move.inbound) for move in moves_of[tile]}
            require(bool(sides), f"{name} is never {way}")
            tile = moves_of[tile][0].far
            require(sides == {(tile, inbound)}, f"{name} is not always {way}, or not always in one place")
            tiles.append(tile)
        check_home(schedule, tile, view)
        used.update(tiles)
        return tiles

    fused: dict[Buffer, tuple[Tile, View]] = {}
    last = stage.calls[-1]
    for call in stage.calls:
        for operand, tile in zip(call.layer.inputs, call.inputs):
            if operand.buffer in fused:
                agrees = fused[operand.buffer] == (tile, operand.view)
                require(agrees, f"{call.name} does not read {operand.buffer.name!r} where it was computed")
            else:
                route(tile, operand.view, inbound=True)
        for operand, tile in zip(call.layer.outputs, call.outputs) if call is not last else ():
            name = f"the fused result of {call.name}"
            require(tile.strides is None and tile.buffer is operand.buffer, f"{name} has no tile of its own")
            require(operand.buffer not in schedule.homes and not moves_of[tile], f"{name} is wanted outside its stage")
            fused[operand.buffer] = tile, operand.view
    results = [route(tile, operand.view, inbound=False) for operand, tile in zip(last.layer.outputs, last.outputs)]
    for move in moves:
        require(move.near in used, f"a transfer of {move.near.buffer.name!r} serves no operand")
    return results


def check_home(schedule: Schedule, tile: Tile, view: View) -> None:
    buffer, name = view.buffer, f"a tile of {view.buffer.name!r}"
    require(buffer in schedule.homes, f"{buffer.name!r} has no home")
    home = schedule.homes[buffer]
    require(tile.buffer is buffer and tile.memory == home.memory, f"{name} is not in its buffer")
    offset = home.offset + view.offset * buffer.dtype.itemsize
    require(tile.offset == offset and tile.slots == 1, f"{name} does not start where its view does")
    require(tile.strides == view.strides, f"{name} has other strides than its view")
    require(tile.steps == view.steps, f"{name} steps through a loop otherwise than its view")
    require(tile.box == tuple(map(Span.whole, view.shape)), f"{name} has another shape than its view")

    reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides)]
    reaches += [(counter.limit - 1) * stride for counter, stride in view.steps]
    lowest = view.offset + sum(reach for reach in reaches if reach < 0)
    highest = view.offset + sum(reach for reach in reaches if reach > 0)
    require(view.size == 0 or (lowest >= 0 and highest < buffer.size), f"{name} lies outside its buffer")
