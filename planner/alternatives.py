"""The tilings of one layer that came closest to the chosen one."""

from itertools import islice

from tilec.ir.schedule import Memory
from tilec.planner.groups import single
from tilec.planner.options import Catalogue
from tilec.planner.planning import Planned
from tilec.planner.settings import Settings


def runners_up(planned: Planned, settings: Settings, name: str, count: int) -> list[dict[str, int]]:
    """Tile sizes by axis, best first, for the room that the plan's resident tensors leave."""
    timeline, resident, homes = planned.timeline, planned.choice.resident, planned.schedule.homes
    position = next(place for place, layer in enumerate(timeline.layers) if timeline.names[layer] == name)
    group, in_l3 = single(timeline, position), [buffer for buffer, home in homes.items() if home.memory == Memory.L3]
    front = Catalogue(timeline, settings, planned.l1_bytes).front(group, resident, in_l3)
    room = planned.l1_bytes - int(timeline.live_bytes(list(resident))[position])
    chosen = [option.tiling.sizes for option in planned.choice.options if option.group.last == position]
    ranked = islice(front.ranked(room, planned.schedule.sizes[Memory.L2]), 100 * count)
    distinct = [sizes for sizes in dict.fromkeys(tiling.sizes for tiling in ranked) if sizes not in chosen]
    return [{loop.name: size for loop, size in zip(group.loops, sizes)} for sizes in distinct[:count]]
