"""What firmware needs of the chip beyond the plan: its cores, and room for the self-test's sample."""

from tilec.ir.errors import TilecError
from tilec.ir.memories import Memory
from tilec.ir.schedule import Schedule
from tilec.ir.sizes import MAX_MEMORY_BYTES, round_size
from tilec.ir.target import Target

_WORKER_CORES = {"siracusa": 8, "gap9": 8}  # GAP9's ninth core controls the others.


def check_cores(target: Target) -> None:
    most = _WORKER_CORES[target.runtime]
    if target.cluster.cores > most:
        raise TilecError(
            f"the target {target.name!r} has {target.cluster.cores} cores, but firmware for {target.runtime} has "
            f"{most}; set engines.cluster.cores to {most} or fewer, or explore with `tilec plan`, `run` and `bench`"
        )


def sample_needs_l3(schedule: Schedule, linked_bytes: int, sample_bytes: int) -> bool:
    """Whether the sample would crowd the code out of L2.

    Of what the target reserves there it may have an eighth, or half if L3 has no room either.
    """
    sizes, target = schedule.sizes, schedule.target
    spare_l2 = target.l2.free_bytes - sizes[Memory.L2] - linked_bytes
    spare_l3 = target.l3.size - sizes[Memory.L3]
    if spare_l2 < 0 or spare_l3 < 0:  # A what-if, which only the emulated platforms can run.
        return False
    if sample_bytes <= spare_l2 + target.l2.reserved // 8:
        return False
    if sample_bytes <= spare_l3:
        return True
    if sample_bytes <= spare_l2 + target.l2.reserved // 2:
        return False
    needed = sizes[Memory.L3] + sample_bytes
    larger_l3 = (
        f', or a target file (`tilec targets {target.runtime}`) with size = "{round_size(needed)}" under [l3]: '
        "its network is the same, and its self-test runs with PLATFORM=host or qemu"
    )
    raise TilecError(
        f"the self-test's inputs and expected outputs take {sample_bytes:,} bytes, but the plan leaves {spare_l2:,} "
        f"of L2 and {spare_l3:,} of L3; use smaller dimensions{larger_l3 if needed <= MAX_MEMORY_BYTES else ''}"
    )
