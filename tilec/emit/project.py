"""The files of an emitted folder."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from tilec.emit.capacity import check_cores, sample_needs_l3
from tilec.emit.expectation import Expectation, default_tolerance, expectation
from tilec.emit.functions import Functions
from tilec.emit.images import firmware_images
from tilec.emit.stage_text import StagePrinter
from tilec.ir.dtypes import FLOAT32, INT32, Array, DType
from tilec.ir.errors import TilecError
from tilec.ir.graph import Port, Ports, flat_ports
from tilec.ir.memories import Memory
from tilec.ir.ports import input_arrays
from tilec.ir.schedule import Schedule
from tilec.ir.view import Buffer
from tilec.kernels.accelerators import ACCELERATOR_HEADERS
from tilec.kernels.c_text import literal
from tilec.kernels.cluster import CLUSTER_HEADERS
from tilec.kernels.engines import chip_method
from tilec.kernels.images import image_size

_RUNTIME = Path(__file__).parent / "runtime"
_ESCAPES = np.array([f"\\{byte:03o}".encode() for byte in range(256)])
_BYTES_PER_LINE = 28


@dataclass(frozen=True)
class Sample:
    """What the self-test runs. Without `atol`, floats may differ by a little of their tensor's largest value."""

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    atol: float | None
    precision: DType = FLOAT32


@dataclass(frozen=True)
class _First:
    """A state's first value."""

    buffer: Buffer
    data: bytes

    @property
    def is_one_byte(self) -> bool:
        """Repeated, which takes no table."""
        return len(set(self.data)) <= 1


def check_prefix(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name) or re.fullmatch(r"(tc|pi)(_.*)?", name, re.IGNORECASE):
        raise TilecError(
            f"--name: {name!r} cannot prefix C symbols; use up to 40 letters, digits and underscores, "
            "starting with a letter and not with tc_ or pi_"
        )


def project_files(schedule: Schedule, name: str, sample: Sample | None, l2_bytes: int | None) -> dict[str, bytes]:
    """With a self-test of `sample`, or else only what an application links. `l2_bytes` is the plan's budget."""
    graph, target = schedule.graph, schedule.target
    check_cores(target)
    calls = [call for stage in schedule.stages for call in stage.calls]
    invocations = [(call, chip_method(call.method).code(call)) for call in calls]
    headers = {path.name: path for call in calls for path in chip_method(call.method).headers}
    functions = Functions(invocations)
    printer = StagePrinter(functions.binding)
    sequence = printer.sequence(schedule.body)
    images = firmware_images(schedule, invocations, l2_bytes)
    facts: dict[str, Any] = {
        "name": name,
        "target": target,
        "sizes": {memory.name: size for memory, size in schedule.sizes.items()},
        "kernels": functions.definitions,
        "headers": list(headers),
        "stages": printer.stages,
        "sequence": sequence,
        "counters": max(printer.counters.values(), default=-1) + 1,
        "openings": dict.fromkeys(filter(None, (chip_method(call.method).opening_code for call in calls))),
        "images": images,
        "l3_weight_bytes": image_size(schedule, Memory.L3),
        "homes": schedule.homes,
        "inputs": flat_ports(list(graph.inputs.values())),
        "states": [_First(port.buffer, first.tobytes()) for port, first in graph.first_states.items()],
        # A carried state in L2 starts as zeros by itself.
        "starts_with_reset": bool(graph.variables) or any(schedule.homes[x].memory == Memory.L3 for x in graph.states),
        "outputs": [part for output, ports in graph.outputs.items() for part in _with_counts(output, ports)],
        "library": sample is None,
    }
    if sample is None:
        templates = {f"{name}.mk": "library.mk", f"{name}.cmake": "library.cmake"}
    else:
        templates = {"Makefile": "Makefile", "main.c": "main.c"}
        facts |= _self_test_facts(schedule, sample, len(images.linked))
    templates |= {
        "tc_config.h": "tc_config.h",
        f"{name}_api.h": "api.h",
        f"{name}_kernels.h": "kernels.h",
        f"{name}_schedule.c": "schedule.c",
        f"{name}_weights.c": "weights.c",
    }
    environment = _environment()
    files = {
        file: environment.get_template(f"{source}.j2").render(facts).encode() for file, source in templates.items()
    }
    if images.in_file:
        files[f"{name}_weights.bin"] = images.in_file
    if facts.get("sample_in_l3"):
        files["sample.bin"] = facts["sample"]
    # Those of the built-in engines are always there, as another network's files may be built in this folder.
    headers |= {path.name: path for path in (*CLUSTER_HEADERS, *ACCELERATOR_HEADERS)}
    files |= {f"runtime/{file}": path.read_bytes() for file, path in headers.items()}
    runtime = (path for path in sorted(_RUNTIME.rglob("*")) if path.is_file())
    return files | {f"runtime/{path.relative_to(_RUNTIME).as_posix()}": path.read_bytes() for path in runtime}


def _self_test_facts(schedule: Schedule, sample: Sample, linked_bytes: int) -> dict[str, Any]:
    graph = schedule.graph
    checks = [x for name, ports in graph.outputs.items() for x in _checks(name, ports, sample.outputs[name], sample)]
    samples = [array.tobytes() for port, array in input_arrays(graph, sample.inputs) if port.name in graph.inputs]
    offsets, sample_bytes = _joined(samples + [bound for check in checks for bound in (check.low, check.high)])
    return {
        "samples": samples,
        "sample": sample_bytes,
        "offsets": offsets,
        "sample_in_l3": sample_needs_l3(schedule, linked_bytes, len(sample_bytes)),
        "expectations": checks,
    }


def _joined(parts: Sequence[bytes]) -> tuple[dict[bytes, int], bytes]:
    """Each distinct part once, at a multiple of 8 bytes, and where it lies."""
    padded = {part: part + bytes(-len(part) % 8) for part in parts}
    offsets = accumulate(map(len, padded.values()), initial=0)
    return dict(zip(padded, offsets)), b"".join(padded.values())


def _with_counts(name: str, ports: Ports) -> Iterator[Port]:
    """Each output tensor, followed by the run-time counts of its axes."""
    for port in flat_ports(ports):
        yield port
        yield from (Port(f"{name}.shape[{axis}]", buffer, ()) for axis, buffer in port.counts)


def _checks(name: str, ports: Ports, value: Any, sample: Sample) -> Iterator[Expectation]:
    """One for each port of `_with_counts`."""
    if isinstance(ports, list):
        if len(value) != len(ports):
            raise TilecError(f"--expect: output {name!r} must be a sequence of {len(ports)} tensors, not {len(value)}")
        for item, item_value in zip(ports, value):
            yield from _checks(name, item, item_value, sample)
    elif isinstance(ports, Port):
        array: Array = np.asarray(value)
        atol = default_tolerance(ports.buffer.dtype, array, sample.precision) if sample.atol is None else sample.atol
        counts = list(_with_counts(name, ports))[1:]
        yield expectation(ports, array, atol)
        for count, (axis, _) in zip(counts, ports.counts):
            yield expectation(count, np.asarray(array.shape[axis], INT32), 0)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tilec.emit"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"c_string": c_string, "c_bytes": _c_bytes, "c_float": lambda x: literal(x, FLOAT32)}
    return environment


def c_string(text: str) -> str:
    """A string literal that is also safe inside a comment: no `*`, no trigraph, no line break."""
    escaped = re.sub(
        rb"[^\w .,:;/+=<>()\[\]#-]", lambda match: bytes(_ESCAPES[match[0][0]]), text.encode(errors="replace")
    )
    return f'"{escaped.decode()}"'


def _c_bytes(data: bytes) -> str:
    """As string literals, which compile far faster than lists of numbers."""
    text, width = _ESCAPES[np.frombuffer(data, np.uint8)].tobytes().decode(), 4 * _BYTES_PER_LINE
    return "\n".join(f'    "{text[start : start + width]}"' for start in range(0, len(text) or 1, width))
