"""The host's vector kernels against the untiled evaluator, in every form that this CPU runs."""

import platform

import llvmlite.binding
import numpy as np
import pytest
from llvmlite import ir

import tilec
from harness.runs import run_plan
from tests.models import model, two_convs
from tilec.host import program
from tilec.host.whole_layers import with_whole_layers
from tilec.ir.dtypes import INT64
from tilec.ir.errors import FitError, IndexRangeError, TilecError
from tilec.ir.evaluate import evaluate
from tilec.kernels.contraction import contraction
from tilec.kernels.host import blocking, host_kernel
from tilec.kernels.host.depthwise import slide_of
from tilec.kernels.host.forms import FORMS, runnable_forms
from tilec.kernels.host.interleaving import interleaves
from tilec.kernels.host.llvm_text import print_kernel
from tilec.kernels.host.multiply import Multiply
from tilec.kernels.site import Site

KINDS = ("float", "int8", "uint8", "float16", "hybrid")


@pytest.fixture(params=runnable_forms())
def form(request, monkeypatch):
    monkeypatch.setenv("TILEC_VECTORS", request.param)
    return FORMS[request.param]


def declared(kind, shape):
    return f"{'float' if kind == 'hybrid' else kind}[{','.join(map(str, shape))}]"


def values(generator, kind, shape):
    if "int" in kind:  # The whole range, so that saturating instructions would show.
        return generator.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)
    return generator.standard_normal(shape).astype("float16" if kind == "float16" else "float32")


def product_model(generator, kind, op, x_shape, w_shape, attributes="", constant=True):
    """Conv or MatMul, in the operators that `kind` takes."""
    weights = {"w": values(generator, "int8" if kind in ("hybrid", "uint8") else kind, w_shape)}
    inputs = {"x": values(generator, kind, x_shape)} | ({} if constant else {"w": weights.pop("w")})
    result, text = kind, f"y = {op} {attributes} (x, w)"
    if "int" in kind:
        weights["zero"] = np.array(3, kind)
        result, text = "int32", f"y = {op}Integer {attributes} (x, w, zero)"
    elif kind == "hybrid":
        weights["scale"] = np.array(1 / 64, np.float32)
        result, text = "float", f"real = DequantizeLinear (w, scale)\n y = {op} {attributes} (x, real)"
    names = {"float32": "float"}
    signature = ", ".join(f"{declared(names.get(x.dtype.name, x.dtype.name), x.shape)} {n}" for n, x in inputs.items())
    return model(f"({signature}) => ({result}[] y) {{ {text} }}", **weights), inputs


def random_conv(generator, kind, style):
    def pick(*choices):
        return choices[generator.integers(len(choices))]

    rank = pick(1, 2, 2, 2, 3)
    groups, depth, filters = {
        "dense": (1, pick(1, 3, 4, 7, 16, 34), pick(2, 4, 8, 9, 16, 24, 37)),
        "grouped": (pick(2, 3), pick(1, 2, 5), pick(2, 8, 10)),
        "depthwise": (pick(2, 4, 8, 13, 32, 40), 1, 1),
    }[style]
    kernel, strides, dilations = (
        [pick(*choices) for _ in range(rank)] for choices in ((1, 2, 3), (1, 1, 2), (1, 1, 3))
    )
    kernel[-1] += style == "depthwise"
    pads = [pick(0, 1, 2) for _ in range(2 * rank)]
    spatial = [(k - 1) * d + pick(2, 5, 9, 17 // rank, 200 // rank**5 + 2) for k, d in zip(kernel, dilations)]
    attributes = f"<group = {groups}, strides = {strides}, dilations = {dilations}, pads = {pads}>"
    shapes = (pick(1, 1, 2), groups * depth, *spatial), (groups * filters, depth, *kernel)
    return product_model(generator, kind, "Conv", *shapes, attributes, constant=kind == "hybrid" or pick(1, 1, 1, 0))


def random_matmul(generator, kind):
    m, k, n = (int(generator.choice(x)) for x in ((1, 2, 5, 9, 23, 160), (2, 7, 32, 65, 300), (2, 4, 8, 19, 48)))
    batch = [(), (3,)][generator.integers(2)]
    constant = kind == "hybrid" or generator.integers(2)
    return product_model(generator, kind, "MatMul", (*batch, m, k), (*batch, k, n), constant=constant)


def check(proto, inputs, l1, **flags):
    try:
        plan = tilec.plan(proto, inputs=inputs, l1=l1, **flags)
    except FitError as error:
        plan = tilec.plan(proto, inputs=inputs, l1=error.needed_bytes, **flags)
    checked, expected = run_plan(plan, inputs), evaluate(plan.graph, inputs)
    np.testing.assert_equal(plan.run(inputs, threads=3), checked)
    for outputs in zip(*plan.run_batch({name: np.stack([x, x]) for name, x in inputs.items()}).values()):
        np.testing.assert_equal(list(outputs), list(checked.values()))
    for name, wanted in expected.items():
        tolerance = {"float32": 1e-5, "float16": 2e-3}.get(wanted.dtype.name, 0)
        got, wanted = checked[name].astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, 0, tolerance * np.abs(wanted).max(), err_msg=name)
    return plan


def helpers_of(plan, form):
    calls = [call for stage in with_whole_layers(plan.schedule).stages for call in stage.calls]
    return [x.value for call in calls for x in host_kernel(call, form).arguments if x.op == "helper"]


@pytest.fixture(autouse=True)
def share_every_call(monkeypatch):
    monkeypatch.setattr(program, "_WORK_PER_RESULT", 1 << 19)


def check_random_product(seed, style, monkeypatch):
    generator = np.random.default_rng([seed, len(style)])
    kind = KINDS[seed % len(KINDS)]
    if seed % 2:  # Small layers then take the paths of large ones: chunks, and results in registers.
        for name, limit in {"MAX_ROWS": 10, "MAX_TAPS": 4, "DATA_BYTES": 1024, "WEIGHT_BYTES": 2048}.items():
            monkeypatch.setattr(blocking, name, limit)
        monkeypatch.setattr(program, "MIN_TABLE_BYTES", -(1 << 30))
    monkeypatch.setattr(blocking, "MIN_FUSED_OUTPUTS", 0 if seed % 3 else 1 << 30)
    proto, inputs = random_matmul(generator, kind) if style == "matmul" else random_conv(generator, kind, style)
    return check(proto, inputs, int(generator.choice([600, 3000, 20000, 200000])))


@pytest.mark.parametrize("seed", range(7))
@pytest.mark.parametrize("style", ["dense", "grouped", "depthwise", "matmul"])
def test_products_of_any_shape_and_type(form, style, seed, monkeypatch):
    check_random_product(seed, style, monkeypatch)


@pytest.mark.parametrize("columns", [2, 4, 8, 12, 16, 32])
def test_every_width_of_tile_has_a_tuned_kernel(form, columns):
    proto, inputs = product_model(
        np.random.default_rng(0), "float", "Conv", (1, 8, 9, 7), (32, 8, 3, 3), "<pads = [1,1,1,1]>"
    )
    assert helpers_of(check(proto, inputs, "64k", tile={"conv1": {"c": columns}}), form)


@pytest.mark.parametrize(
    ("kind", "columns", "window", "strides", "lines"),
    [
        ("float", 2, (3, 3), [1, 1], (8, 8)),
        ("float", 20, (5, 5), [2, 2], (3, 9)),
        ("int8", 4, (3, 3), [2, 1], (9, 2)),
        ("uint8", 20, (2, 4), [1, 3], (1, 9)),
        ("float16", 8, (3, 1), [1, 2], (8, 8)),
    ],
)
def test_small_depthwise_windows_slide(form, kind, columns, window, strides, lines):
    attributes, generator = f"<group = 20, pads = [2,1,1,3], strides = {strides}>", np.random.default_rng(0)
    proto, inputs = product_model(generator, kind, "Conv", (1, 20, 17, 25), (20, 1, *window), attributes)
    layer = "convinteger1" if "int" in kind else "conv1"
    plan = check(
        proto, inputs, "64k", no_fuse=True, engine="cluster", tile={layer: dict(zip("chw", (columns, *lines)))}
    )
    (site,) = [Site(call, INT64) for stage in plan.schedule.stages for call in stage.calls if call.name == layer]
    assert slide_of(site, site.layer, contraction(site.layer))


@pytest.mark.parametrize("engine", ["auto", "cluster"])
@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_bytes_at_their_extremes_are_multiplied_four_at_a_time(form, kind, engine):
    ends, generator = np.iinfo(kind), np.random.default_rng(0)
    weights = generator.choice(np.int8([-128, 127]), (40, 32, 3, 3))
    text = f"({kind}[1,32,9,9] x) => (int32[] y) {{ y = ConvInteger <pads = [1,1,1,1]> (x, w, zero) }}"
    proto = model(text, w=weights, zero=np.array(ends.max, kind))
    plan = check(proto, {"x": generator.choice([ends.min, ends.max], (1, 32, 9, 9)).astype(kind)}, "8k", engine=engine)
    assert {x.per_lane for x in helpers_of(plan, form) if isinstance(x, Multiply)} == {4 if form.has_vnni else 2}


def test_the_odd_float_of_a_run_is_paired_with_no_infinity(form):
    proto, inputs = product_model(
        np.random.default_rng(0), "float", "Conv", (1, 3, 12, 12), (2, 3, 3, 3), "<pads = [1,1,1,1]>"
    )
    inputs["x"][0, 0, 5, 6] = inputs["x"][0, 2, 9, 2] = np.inf
    plan = tilec.plan(proto, inputs=inputs)
    assert 2 in [x.group for x in helpers_of(plan, form) if isinstance(x, Multiply)]
    np.testing.assert_allclose(run_plan(plan, inputs)["y"], evaluate(plan.graph, inputs)["y"], atol=1e-5)


@pytest.mark.parametrize("rows", [1, 9])
def test_a_single_column_of_doubles_with_an_odd_run(form, rows):
    generator = np.random.default_rng(0)
    text = f"(double[1,7,{rows}] x) => (double[] y) {{ y = Conv <pads = [1,1]> (x, w) }}"
    proto = model(text, w=generator.integers(-9, 9, (2, 7, 3)).astype(np.float64))
    check(proto, {"x": generator.integers(-9, 9, (1, 7, rows)).astype(np.float64)}, "4k", tile={"conv1": {"c": 1}})


@pytest.mark.parametrize(("channels", "kind"), [(2, "float"), (3, "float"), (3, "int8"), (4, "float16")])
def test_planes_become_pixels(form, channels, kind):
    text = f"({kind}[1,{channels},5,37] x) => ({kind}[] y) {{ y = Transpose <perm = [0,2,3,1]> (x) }}"
    inputs = {"x": values(np.random.default_rng(0), kind, (1, channels, 5, 37))}
    sites = [Site(call, INT64) for stage in check(model(text), inputs, "64k").schedule.stages for call in stage.calls]
    assert any(interleaves(site, site.layer) for site in sites)


@pytest.mark.parametrize("kind", ["float", "int8"])
def test_a_split_reduction_with_an_odd_rest(form, kind):
    proto, inputs = product_model(np.random.default_rng(0), kind, "MatMul", (9, 45), (45, 21))
    layer = tilec.plan(proto).stages[-1].layers[-1].id
    plan = check(proto, inputs, "64k", tile={layer: {"k": 16}})
    assert any(call.partial for stage in plan.schedule.stages for call in stage.calls) and helpers_of(plan, form)


def test_weights_that_are_a_transposed_input(form):
    text = (
        "(float[3,13,24] q, float[3,21,24] k) => (float[] y) { t = Transpose <perm = [0,2,1]> (k)\n y = MatMul (q, t) }"
    )
    generator = np.random.default_rng(0)
    inputs = {"q": values(generator, "float", (3, 13, 24)), "k": values(generator, "float", (3, 21, 24))}
    assert helpers_of(check(model(text), inputs, "4k"), form)


def test_padding_hides_no_infinity_and_invents_none(form):
    x = values(np.random.default_rng(0), "float", (1, 4, 24, 24))
    x[0, 1, 5, 23] = np.inf
    plan = tilec.plan(two_convs(), l1="8k")
    assert (np.isfinite(plan.run({"x": x})["y"]) == np.isfinite(evaluate(plan.graph, {"x": x})["y"])).all()


NESTS = {
    "map": "a = Tanh (x)\n b = Erf (a)\n y = Mul (b, x)",
    "library": "a = Sin (x)\n y = Add (a, x)",
    "softmax": "y = Softmax <axis = -1> (x)",
    "softmax across": "y = Softmax <axis = 1> (x)",
    "padded pool": "y = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1], strides = [1,2]> (x)",
    "transpose": "a = Transpose <perm = [0,3,1,2]> (x)\n y = Exp (a)",
    "bytes": "a = QuantizeLinear (x, scale, zero)\n b = DequantizeLinear (a, scale, zero)\n c = Sigmoid (b)\n"
    "y = QuantizeLinear (c, scale, zero)",
    "half": "a = Cast <to = 10> (x)\n y = Add (a, a)",
    "comparison": "y = Less (x, scale)",
}


@pytest.mark.parametrize("name", NESTS)
def test_other_layers_with_every_length_of_tail(form, name):
    constants = {"scale": np.array(0.03, np.float32), "zero": np.array(-5, np.int8)}
    result = {"bytes": "int8", "half": "float16", "comparison": "bool"}.get(name, "float")
    for width, l1 in ((3, 500), (21, "64k"), (39, 900), (70, 2000)):
        proto = model(f"(float[1,11,5,{width}] x) => ({result}[] y) {{ {NESTS[name]} }}", **constants)
        check(proto, {"x": values(np.random.default_rng(width), "float", (1, 11, 5, width))}, l1)


def test_an_index_is_checked_in_the_lanes_in_use_only(form):
    text = "(float[9] x, int64[37] at) => (float[] y) { a = Gather (x, at)\n y = Tanh (a) }"
    inputs = {"x": np.linspace(-1, 1, 9, dtype=np.float32), "at": np.arange(37) % 18 - 9}
    plan = check(model(text), inputs, "4k")
    for threads in (1, 2):
        with pytest.raises(IndexRangeError):
            plan.run(inputs | {"at": np.append(inputs["at"][:-1], 9)}, threads)


X86 = "x86_64-unknown-linux-gnu"


@pytest.mark.parametrize(
    ("name", "triple", "instructions"),
    [
        ("avx512-vnni", X86, ["zmm", "vpdpbusd", "vfmadd", "{%k"]),
        ("avx512", X86, ["zmm", "vpmaddwd", "vfmadd", "{%k"]),
        ("avx2-vnni", X86, ["vpdpbusd", "vfmadd"]),
        ("portable", "aarch64-unknown-linux-gnu", ["fmla", "smull"]),
    ],
)
def test_forms_for_other_cpus_compile_to_their_instructions(name, triple, instructions):
    binding, form = llvmlite.binding, FORMS[name]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"llvmlite for {platform.machine()} cannot compile for {triple}")
    module = ir.Module()
    for kind in ("float", "int8"):
        proto, _ = product_model(
            np.random.default_rng(0), kind, "Conv", (1, 8, 9, 7), (35, 8, 3, 3), "<pads = [1,1,1,1]>"
        )
        plan = tilec.plan(proto, engine="cluster")
        kernels = [host_kernel(call, form).kernel for stage in plan.schedule.stages for call in stage.calls]
        for kernel in kernels + [helper.kernel() for helper in helpers_of(plan, form)]:
            print_kernel(module, module.get_unique_name("kernel"), kernel, form)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    machine = target.create_target_machine(features=",".join(f"+{feature}" for feature in form.features), opt=1)
    assembly = machine.emit_assembly(parsed)
    assert [instruction for instruction in instructions if instruction not in assembly] == []


def test_a_form_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("TILEC_VECTORS", "sve")
    with pytest.raises(TilecError, match=r"TILEC_VECTORS.*'sve'.*portable"):
        tilec.plan(two_convs()).run()
