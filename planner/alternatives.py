"""The tilings of one layer that came closest to the chosen one.

If conv3 got `h=8,c=16`, its runners-up may be `h=8,c=32` and `h=16,c=8`. `tilec bench --layer` plans with each pinned.
"""

from itertools import islice

from tilec.ir.memories import Memory
from tilec.planner.groups import single
from tilec.planner.options import Catalogue, Tiling
from tilec.planner.planning import Planned
from tilec.planner.settings import Settings

_STYLES_PER_SIZE = 100  # At most: loop orders, buffers and L2 tiles.


def runners_up(planned: Planned, settings: Settings, name: str, count: int) -> list[dict[str, int]]:
    """Tile sizes by axis, best first, for the room that the plan's resident tensors leave."""
    timeline, resident, homes = planned.timeline, planned.choice.resident, planned.schedule.homes
    position = next(place for place in range(len(timeline)) if timeline.name_at(place) == name)
    in_l3 = [buffer for buffer, home in homes.items() if home.memory == Memory.L3]
    room = planned.l1_bytes - int(timeline.live_bytes(list(resident))[position])
    group, catalogue = single(timeline, position), Catalogue(timeline, settings, planned.l1_bytes)
    tilings: list[Tiling] = []
    for variant in catalogue.variants(group):
        ranked = catalogue.front(variant, resident, in_l3).ranked(room, planned.schedule.sizes[Memory.L2])
        tilings += islice(ranked, _STYLES_PER_SIZE * count)
    tilings.sort(key=lambda tiling: (tiling.cost.by(settings.objective), tiling.cost.cycles))
    chosen = [option.tiling.sizes for option in planned.choice.options if option.group.last == position]
    distinct = [sizes for sizes in dict.fromkeys(tiling.sizes for tiling in tilings) if sizes not in chosen]
    return [{loop.name: size for loop, size in zip(group.loops, sizes)} for sizes in distinct[:count]]
