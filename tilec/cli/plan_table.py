"""A plan, as `tilec plan` prints it."""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence

from tilec.api import Plan
from tilec.cli.terminal import print_table, say, shortened, terminal_width
from tilec.ir.errors import TilecError
from tilec.ir.graph_text import graph_text
from tilec.ir.schedule_text import schedule_text
from tilec.kernels.cluster import ClusterEngine
from tilec.plans.figures import LayerFigures, StageFigures, tile_text, tiles_text

_TILING = ("layer", "engine", "tile", "tiles", "buffer", "to", "L1", "DMA", "cycles", "limit")
_WORK = ("MACs", "MACs/cycle", "weights")
_NAMES = ("ops", "output")
_WIDTH_FOR_WORK, _WIDTH_FOR_NAMES = 116, 150  # A narrower terminal gets the work in a table of its own.
_TEXTS: dict[str, Callable[[Plan], str]] = {
    "graph": lambda plan: graph_text(plan.graph, plan.planned.timeline.names),
    "schedule": lambda plan: schedule_text(plan.schedule),
}


def plan_printer(show: str | None, as_json: bool) -> Callable[[Plan], None]:
    """Chosen before planning, so that a wrong flag costs no time."""
    if show is None:
        return _print_json if as_json else _print_stages
    if as_json:
        raise TilecError("--show and --json both take the place of the table; give one of them")
    if (text := _TEXTS.get(show.strip().lower())) is None:
        raise TilecError(f"--show: {show!r} is unknown; use {', '.join(_TEXTS)}")
    return lambda plan: print(text(plan), end="")


def _print_json(plan: Plan) -> None:
    print(json.dumps(plan.summary()))


def _print_stages(plan: Plan) -> None:
    summary, width = plan.summary(), terminal_width()
    rows = [_cells(stage, layer, width) for stage in plan.stages for layer in stage.layers]
    total = {"layer": "total", "L1": summary["l1_bytes"], "DMA": summary["dma_bytes"], "cycles": summary["cycles"]}
    total |= _work_cells(summary["macs"], summary["macs_per_cycle"], summary["weight_bytes"])
    if width >= _WIDTH_FOR_WORK:
        _print_columns([*_TILING, *_WORK, *(_NAMES if width >= _WIDTH_FOR_NAMES else ())], rows, total)
    else:
        _print_columns(_TILING, rows, total)
        working = [row | {"layer": row["stage"]} for row in rows if row.get("MACs") or row.get("weights")]
        if working:
            _print_columns(["layer", *_WORK], working, total)
    noted: dict[str, list[str]] = {}
    for layer in (layer for stage in plan.stages for layer in stage.layers):
        for note in _notes(layer):
            noted.setdefault(note, []).append(layer.id)
    for note, ids in noted.items():
        line = f"* {', '.join(ids[:4])}{', ...' if len(ids) > 4 else ''}: {note}"
        for part in textwrap.wrap(line, terminal_width(), subsequent_indent="  "):
            say(part)
    print_totals(plan)
    if (cycles := plan.cycles_with_shifts) is not None:
        gain = f"{cycles:,} cycles ({summary['cycles'] / cycles:.2f}x as fast)"
        say(f"Shift   --requantize shift would take {gain}")


def _cells(stage: StageFigures, layer: LayerFigures, width: int) -> dict[str, object]:
    cells: dict[str, object] = {
        "layer": layer.id + "*" * bool(_notes(layer)),
        "engine": layer.engine,
        "tile": tile_text(layer).replace(",", " "),
        "buffer": "fused",
        "ops": shortened("+".join(layer.ops), 18),
        "output": shortened(layer.output, 12 + max(width - _WIDTH_FOR_NAMES, 0)),
    }
    if layer is not stage.layers[-1]:
        return cells
    return cells | {
        "stage": " to ".join(dict.fromkeys([stage.layers[0].id, layer.id])),
        "tiles": tiles_text(stage),
        "buffer": stage.buffering,
        "to": stage.output_in,
        "L1": stage.l1_bytes,
        "DMA": stage.dma_bytes,
        "cycles": stage.cycles,
        "limit": stage.limited_by,
        **_work_cells(stage.macs, stage.macs_per_cycle, stage.weight_bytes),
    }


def _work_cells(macs: int, per_cycle: float, weight_bytes: int) -> dict[str, object]:
    return {"MACs": macs or "", "MACs/cycle": f"{per_cycle:.2f}" if macs else "", "weights": weight_bytes or ""}


def _print_columns(headers: Sequence[str], rows: Sequence[Mapping[str, object]], total: Mapping[str, object]) -> None:
    *lines, footer = ([row.get(header, "") for header in headers] for row in (*rows, total))
    print_table(headers, lines, right=("tiles", "L1", "DMA", "cycles", *_WORK), wrap=("tile", "output"), footer=footer)
    say()


def _notes(layer: LayerFigures) -> list[str]:
    """Of an accelerator's mappings that lost to another, only the report tells."""
    declined = layer.declined if layer.engine == ClusterEngine.name else {}
    return [*layer.notes, *(f"not on {method}: {reason}" for method, reason in declined.items())]


def print_totals(plan: Plan) -> None:
    summary, target = plan.summary(), plan.schedule.target
    say(f"L1      {summary['l1_bytes']:,} of {plan.planned.l1_bytes:,} bytes")
    say(f"L2      {summary['l2_bytes']:,} bytes of arena, {summary['l2_weight_bytes']:,} of weights")
    if summary["l3_bytes"]:
        say(f"L3      {summary['l3_bytes']:,} bytes; {summary['l3_traffic_bytes']:,} moved per inference")
    if summary["weight_memory_bytes"]:
        say(f"SRAM    {summary['weight_memory_bytes']:,} bytes of weights, which init loads: in no run's cycles or DMA")
    say(f"DMA     {summary['dma_bytes']:,} bytes in {summary['dma_commands']:,} commands")
    ratio = f"; {summary['cycles'] / summary['cycles_bound']:.2f}x the bound" if summary["cycles_bound"] else ""
    clock = f"{summary['milliseconds']:.3g} ms on {target.name} at {target.clock_mhz:g} MHz"
    say(f"Cycles  {summary['cycles']:,} predicted: {clock}{ratio}")
    gap = f"within {100 * summary['solver_gap']:.2g}% of the best of its candidates; --effort searches longer"
    say(f"Solver  {'proven best of its candidates' if summary['solver_status'] == 'optimal' else gap}")
