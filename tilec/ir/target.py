"""A chip, as its TOML file describes it. The built-in files explain each key."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tilec.ir.errors import TilecError
from tilec.ir.memories import PATHS, Memory
from tilec.ir.sizes import parse_size

TARGET_FORMAT = 2
# Format 1 has no `max_stride_bytes`, and means the chip's own.
_FORMAT_1_STRIDES = {"siracusa": {"dma": 2**30, "l3_dma": 1048575}, "gap9": {"dma": 65535, "l3_dma": 1048575}}


def _size(value: Any) -> int:
    try:
        return parse_size(value, "size")
    except TilecError as error:
        raise ValueError(str(error).removeprefix("size: ")) from None


Size = Annotated[int, BeforeValidator(_size)]
Cycles = Annotated[float, Field(ge=0, le=1e7)]
Rate = Annotated[float, Field(ge=1e-3, le=1e7)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Capacity(_Table):
    size: Size
    reserved: Size

    @property
    def free_bytes(self) -> int:
        return max(self.size - self.reserved, 0)


class Link(_Table):
    """A DMA engine between two levels."""

    max_bytes: Annotated[Size, Field(ge=16)]
    max_row_bytes: Annotated[Size, Field(ge=16)]
    max_stride_bytes: Size
    queue_depth: Annotated[int, Field(ge=1, le=1 << 20)]
    bytes_per_cycle: Rate
    latency_cycles: Cycles
    command_cycles: Cycles
    issue_cycles: Cycles
    row_in_cycles: Cycles
    row_out_cycles: Cycles


class Cluster(_Table):
    cores: Annotated[int, Field(ge=1, le=16)]
    int8_macs_per_cycle: Rate
    float_macs_per_cycle: Rate
    stage_cycles: Cycles
    tile_cycles: Cycles
    call_cycles: Cycles
    l2_access_cycles: Cycles


class Engines(_Table):
    """What computes. Any further table belongs to the engine of its name."""

    model_config = ConfigDict(frozen=True, extra="allow")

    cluster: Cluster


class Target(_Table):
    format: Literal[1, 2]
    name: Annotated[str, Field(pattern=r"^[\w .+-]{1,64}$")]
    runtime: Annotated[Literal["siracusa", "gap9"], BeforeValidator(lambda word: str(word).strip().lower())]
    clock_mhz: Rate
    l1: Capacity
    l2: Capacity
    l3: Capacity
    weight_memory: Capacity = Capacity(size=0, reserved=0)
    dma: Link
    l3_dma: Link
    engines: Engines

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, table: Any) -> Any:
        if not isinstance(table, dict) or table.get("format") != 1:
            return table
        strides = _FORMAT_1_STRIDES.get(str(table.get("runtime")).strip().lower(), _FORMAT_1_STRIDES["siracusa"])
        links = {name: link for name in strides if isinstance(link := table.get(name), dict)}
        return table | {name: {"max_stride_bytes": strides[name]} | link for name, link in links.items()}

    @property
    def cluster(self) -> Cluster:
        return self.engines.cluster

    def link_from(self, far: Memory) -> Link:
        link: Link = getattr(self, PATHS[far].link)
        return link
