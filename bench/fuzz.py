"""Compares onnxruntime, the host and sanitized C on many random models.

python -m bench.fuzz [--first 0] [--count 2000] [--calibrated | --streaming] [--no-c]
python -m bench.fuzz --accelerator siracusa|gap9 [--count 50] [--platform gvsoc]

The second form runs quantised networks on that chip's accelerator, ten in each model, against the host.
"""

import argparse
import sys
import tempfile
import traceback
from functools import partial

from harness.calibrated_models import check_calibrated_seed
from harness.quantised_layers import check_networks
from harness.random_models import check_seed
from harness.runs import SIMULATOR_VARIABLES
from harness.streaming_models import check_streaming_seed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--calibrated", action="store_true", help="calibrated scales, extreme biases and long axes")
    kinds.add_argument("--streaming", action="store_true", help="other precisions, recurrent cells and carried caches")
    parser.add_argument("--no-c", action="store_true")
    parser.add_argument("--accelerator", choices=SIMULATOR_VARIABLES, metavar="TARGET")
    parser.add_argument("--platform", default="host", help="with --accelerator")
    arguments, failed = parser.parse_args(), 0
    check = (
        check_calibrated_seed if arguments.calibrated else check_streaming_seed if arguments.streaming else check_seed
    )
    if arguments.accelerator:
        check = partial(check_networks, target=arguments.accelerator, platform=arguments.platform)
    with tempfile.TemporaryDirectory() as folder:
        for done, seed in enumerate(range(arguments.first, arguments.first + arguments.count), 1):
            try:
                check(seed, None if arguments.no_c else folder)
            except Exception as error:
                failed += 1
                print(f"seed {seed}: {''.join(traceback.format_exception(error)[-3:])[-900:]}", flush=True)
            if done % 50 == 0 or done == arguments.count:
                print(f"{done - failed} passed, {failed} failed", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
