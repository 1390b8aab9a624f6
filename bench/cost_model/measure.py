"""Simulates each workload on a chip, checks its outputs against the host's, and stores its stages' cycles.

    python -m bench.cost_model.measure [--target CHIP] [--only REGEX]

It needs that chip's GVSoC. Run it after a change to the cluster's kernels or to the runtime, and then
`bench.cost_model.fit`.
"""

import argparse
import re

import tilec
from bench.cost_model.stages import flags_of, read_stages, stages_of, write_stages
from bench.cost_model.workloads import WORKLOADS
from bench.simulator import require_simulator, simulate
from tilec.targets import builtin_names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=builtin_names(), default="siracusa")
    parser.add_argument("--only", default="", metavar="REGEX", help="the workloads to measure; the rest are kept")
    arguments = parser.parse_args()
    target, names = arguments.target, list(filter(re.compile(arguments.only).search, WORKLOADS))
    if not names:
        parser.error(f"--only matches none of {', '.join(WORKLOADS)}")
    require_simulator(parser, target)
    stages = read_stages(target)
    for name in names:
        make_model, _ = WORKLOADS[name]
        plan = tilec.plan(make_model(), **flags_of(target, name))
        figures = simulate(plan, None, 0, "PROFILE=1")
        stages[name] = stages_of(plan, [count for key, count in figures.items() if key.startswith("stage ")])
        write_stages(target, stages)
        print(f"{name}: {figures['cycles']:,} cycles, predicted {plan.summary()['cycles']:,}", flush=True)


if __name__ == "__main__":
    main()
