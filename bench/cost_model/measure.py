"""Simulates each workload on GVSoC's Siracusa, checks its outputs against the host's, and stores its stages' cycles.

    python -m bench.cost_model.measure [--only REGEX]

It needs GVSoC. Run it after a change to the cluster's kernels or to the runtime, and then `bench.cost_model.fit`.
"""

import argparse
import re

import tilec
from bench.cost_model.stages import read_stages, stages_of, write_stages
from bench.cost_model.workloads import WORKLOADS
from bench.simulator import require_simulator, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="REGEX", help="the workloads to measure; the rest are kept")
    names = list(filter(re.compile(parser.parse_args().only).search, WORKLOADS))
    if not names:
        parser.error(f"--only matches none of {', '.join(WORKLOADS)}")
    require_simulator(parser)
    stages = read_stages()
    for name in names:
        make_model, l1 = WORKLOADS[name]
        plan = tilec.plan(make_model(), l1=l1)
        figures = simulate(plan, None, 0, "PROFILE=1")
        stages[name] = stages_of(plan, [count for key, count in figures.items() if key.startswith("stage ")])
        write_stages(stages)
        print(f"{name}: {figures['cycles']:,} cycles, predicted {plan.summary()['cycles']:,}", flush=True)


if __name__ == "__main__":
    main()
