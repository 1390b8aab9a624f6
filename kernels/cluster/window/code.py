"""The code of the window kernel. For one channel, a window slides along each line of outputs.

Each step loads only the window's new column. Bytes are shifted into a word or two per row, for a dot product each.
Any other type keeps a running total for each output that the column belongs to. With a dilation, the
outputs that lie that far apart form a line of their own, a phase.
"""

from collections.abc import Sequence
from itertools import chain, product

from tilec.ir.arithmetic import maximum, minimum, where
from tilec.ir.dtypes import BOOL, FLOAT32, HALVES
from tilec.ir.expr import Expr, const
from tilec.ir.graph import input_value, is_plain, padded_axes, parallel_loops
from tilec.kernels.c_text import c_type
from tilec.kernels.cluster.strip import Results, add_term, first_total, loaded_item, prepared, wide_term, with_values
from tilec.kernels.cluster.window.form import Window, WindowAxis
from tilec.kernels.cluster.writer import Index, Writer, by_index_name, c_call, in_register, is_below, moved, signs
from tilec.kernels.generic import fill_value
from tilec.kernels.site import load


class _PackedWindow:
    """Each row is a few words, whose last bytes hold the window. The bytes before them meet zero weights."""

    def __init__(self, code: Writer, form: Window, taps: list[list[dict[Expr, Expr]]]) -> None:
        self._code, self._form = code, form
        self._signs = signs(code, form.data, next(iter(taps[0][0])).value)
        self._weights = [self._new_row(f"weights_row{row}") for row in range(len(taps))]
        for words, row in zip(self._weights, taps):
            for place, tap in enumerate(row, -len(row)):
                self._shift_in([words[place // 4]], *tap.values())
        self._rows = [self._new_row(f"window_row{row}") for row in range(len(taps) + form.lines - 1)]

    def _new_row(self, name: str) -> list[Expr]:
        return [self._code.variable(0, name=name) for _ in range(self._form.row_registers)]

    def _shift_in(self, words: Sequence[Expr], byte: Expr) -> None:
        for word, following in zip(words, [*words[1:], byte]):
            self._code.set(word, c_call("tc_shuffle({}, {}, 0x04030201)", word, following))

    def push(self, column: Sequence[Expr], place: int) -> None:
        for words, byte in zip(self._rows, column):
            self._shift_in(words, byte)

    def totals(self) -> list[Expr]:
        code, totals = self._code, []
        for line in range(self._form.lines):
            first, *rest = zip(chain(*self._rows[line:]), chain(*self._weights))
            total = code.variable(c_call(f"tc_dot4_{self._signs}({{}}, {{}})", *first), name="total")
            for pair in rest:
                code.set(total, c_call(f"tc_add_dot4_{self._signs}({{}}, {{}}, {{}})", total, *pair))
            totals.append(total)
        return totals


class _RunningTotals:
    def __init__(self, code: Writer, form: Window, taps: list[list[dict[Expr, Expr]]]) -> None:
        self._code, self._form = code, form
        self._taps = [[{leaf: self._decoded(x) for leaf, x in tap.items()} for tap in row] for row in taps]
        self._data = input_value(form.data, code.site.operands[form.data].dtype)
        self._term = prepared(code, wide_term(code))
        self._running = [code.variable(first_total(code), name=f"total_to_tap{tap}") for tap in range(form.along.taps)]

    def _decoded(self, item: Expr) -> Expr:
        """Once, and not for each of its uses."""
        return self._code.variable(item.cast(FLOAT32), name="decoded") if item.dtype in HALVES else item

    def push(self, column: Sequence[Expr], place: int) -> None:
        """`place` counts from the start of the first window that is still open."""
        column = list(map(self._decoded, column))
        for tap in range(place, -1, -self._form.along.stride):
            value = self._running[tap - 1] if tap else first_total(self._code)
            for row, item in zip(self._taps, column):
                value = add_term(self._code, value, with_values(self._term, {self._data: item} | row[tap]))
            self._code.set(self._running[tap], value)

    def totals(self) -> list[Expr]:
        return self._running[-1:]


def write_window(code: Writer, form: Window) -> None:
    site, across, x = code.site, form.across, code.site.operands[form.data]
    code.name_operands(form.data)
    moving = [axis.loop for axis in (form.along, across) if axis]
    others = [loop for loop in parallel_loops(code.nest) if loop not in moving and not site.count(loop).equals(1)]
    outer = code.count_parameters({loop: site.count(loop) for loop in others})
    lines = site.parameter("lines", site.count(across.loop)) if across else const(1)
    padding = code.array("padding", c_type(x.dtype), 1) if padded_axes(code.nest, x) else None
    if padding is not None:
        code.set(load(padding, const(0), x.dtype), fill_value(site, form.data))
    bands = (lines + (form.lines - 1)) >> (form.lines - 1)  # A band is the one or two lines that are done together.
    with code.core_runs(by_index_name(outer), bands, "band") as (places, first, length):
        own, dilation = dict(zip(outer, places)), form.along.dilation
        channel = code.index(own)
        taps = _weights(code, form, channel)
        window = _PackedWindow(code, form, taps) if form.packed else _RunningTotals(code, form, taps)
        held = {
            leaf: loaded_item(code, leaf, channel)
            for leaf in code.nest.result.find("input")
            if is_plain(code.nest, site.operands[leaf.value]) and site.operands[leaf.value].loops.isdisjoint(moving)
        }
        phases = minimum(_length(code, form), dilation) if dilation > 1 else 1
        with (
            code.loop((first + length) * form.lines, start=first * form.lines, step=form.lines, name="line") as line,
            code.loops([phases], ["phase"]) as (phase,),
        ):
            spots = [{across.loop: spot} if across else {} for spot in (line, minimum(line + 1, lines - 1))]
            lanes = [code.index(own, {form.along.loop: phase}, spot) for spot in spots[: form.lines]]
            rows = _rows(code, form, lanes[0], line + 1 < lines, padding)
            results = Results(code, lanes, form.along.loop, held=held, every=dilation)
            _slide(code, form, window, rows, results, phase, padding)


def _length(code: Writer, form: Window) -> Expr:
    return code.site.parameter("line_length", code.site.count(form.along.loop))


def _weights(code: Writer, form: Window, channel: Index) -> list[list[dict[Expr, Expr]]]:
    """The term's other inputs, by row and column of the window."""
    leaves = [leaf for leaf in wide_term(code).find("input") if leaf.value != form.data]
    rows = form.across.taps if form.across else 1
    taps: list[list[dict[Expr, Expr]]] = [[] for _ in range(rows)]
    for row, column in product(range(rows), range(form.along.taps)):
        index = list(channel)
        index[form.along.tap] = const(column)
        if form.across:
            index[form.across.tap] = const(row)
        taps[row].append({leaf: loaded_item(code, leaf, index) for leaf in leaves})
    return taps


def _bounds(code: Writer, form: Window, axis: WindowAxis, name: str) -> tuple[Expr, Expr]:
    """The call's first position on an axis of the data, and that axis's extent."""
    site = code.site
    first = site.parameter(f"first_{name}", site.first_position(form.data, axis.axis))
    return first, site.parameter(f"data_{name}s", site.operands[form.data].view.shape[axis.axis])


def _rows(code: Writer, form: Window, lane: Index, has_pair: Expr, padding: Expr | None) -> list[tuple[Expr, Expr]]:
    """For each row of inputs, a pointer to its first item inside the tensor, and its step. Padding does not move."""
    site, across = code.site, form.across
    step = site.parameter("data_column_step", site.step(form.data, form.along.tap))
    start = code.address(form.data, lane)
    if padding is not None:
        first_column, _ = _bounds(code, form, form.along, "column")
        outside, dilation = -first_column - lane[form.along.loop], form.along.dilation
        start = moved(start, maximum((outside + (dilation - 1)) / dilation, 0) * step)
    if not across:
        return [(code.pointer(start, "data_at"), step)]
    row_step = site.parameter("data_row_step", site.step(form.data, across.tap))
    rows = []
    for row in range(across.taps + form.lines - 1):
        at, is_extra = moved(start, row_step * row), row == across.taps
        if padding is None or not _may_be_padding(code, form, across, row):
            # Without a second line, any row that exists will do for it.
            at = moved(at, where(has_pair, 0, -row_step)) if is_extra else at
            rows.append((code.pointer(at, f"row{row}_at"), step))
            continue
        first, extent = _bounds(code, form, across, "row")
        inside = is_below(first + lane[across.loop] * across.stride + row * across.dilation, extent)
        pointer, own_step = code.pointer(at, f"row{row}_at"), code.variable(step, name=f"row{row}_step")
        with code.when(c_call("tc_rarely({})", ~(inside & has_pair if is_extra else inside), dtype=BOOL)):
            code.set(pointer, padding)
            code.set(own_step, 0)
        rows.append((pointer, own_step))
    return rows


def _may_be_padding(code: Writer, form: Window, across: WindowAxis, row: int) -> bool:
    x = code.site.operands[form.data]
    first = x.accesses[across.axis].first + row * across.dilation
    last = first + (code.nest.loops[across.loop].extent - 1) * across.stride
    return first < 0 or last >= x.view.shape[across.axis]


def _slide(
    code: Writer,
    form: Window,
    window: _PackedWindow | _RunningTotals,
    rows: list[tuple[Expr, Expr]],
    results: Results,
    phase: Expr,
    padding: Expr | None,
) -> None:
    along, dtype = form.along, code.site.operands[form.data].dtype
    first, extent = (const(0), const(0)) if padding is None else _bounds(code, form, along, "column")
    position = code.variable(first + phase, name="column")

    def push(place: int) -> None:
        if padding is None:
            window.push([code.take(*row, dtype, "data_item") for row in rows], place)
        else:
            with code.when(c_call("tc_rarely({})", ~is_below(position, extent), dtype=BOOL)):
                fill = code.variable(load(padding, const(0), dtype).cast(in_register(dtype)), name="padding_item")
                column = [code.variable(fill, name="column_item") for _ in rows]
            with code.otherwise():
                for item, row in zip(column, rows):
                    code.set(item, code.take(*row, dtype, "data_item"))
            window.push(column, place)
        code.set(position, position + along.dilation)

    opening = along.taps - along.stride
    if form.packed and opening > 2:  # The place makes no difference to these, and a loop is shorter.
        with code.loop(opening, name="opening_tap"):
            push(0)
    else:
        for place in range(opening):
            push(place)
    outputs = (_length(code, form) - phase + (along.dilation - 1)) / along.dilation
    with code.until(position, position + outputs * (along.stride * along.dilation)):
        for place in range(opening, along.taps):
            push(place)
        results.write(window.totals())
