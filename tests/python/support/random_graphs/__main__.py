"""Checks the graphs of a range of seeds, and prints each finding as a small model."""

import argparse
import faulthandler
import itertools
import sys
import time

from .findings import finding
from .generator import generate
from .graph import Graph
from .paths import PATH_CHECKS, PATHS, PATTERNS, taken
from .verdicts import TYPES, Unstable

parser = argparse.ArgumentParser("python -m support.random_graphs", description=__doc__)
parser.add_argument("count", type=int)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--step", type=int, default=1, help="from seed 30, 31 takes the large graphs")
parser.add_argument("--forced", action="store_true", help="only small graphs, with forced paths")
arguments = parser.parse_args()

faulthandler.enable()
seeds = itertools.count(arguments.first, arguments.step)
if arguments.forced:
    seeds = (seed for seed in seeds if not Graph(seed).is_large)
findings = unstable = 0
for done, seed in enumerate(itertools.islice(seeds, arguments.count), 1):
    print(f"seed {seed}", end="\r", file=sys.stderr)  # a crash leaves its seed in view
    try:
        if found := finding(generate(seed), PATH_CHECKS if arguments.forced else None):
            findings += 1
            print(found, end="\n\n", flush=True)
    except Unstable:
        unstable += 1
    if done % 500 == 0 or done == arguments.count:
        minutes = time.process_time() / 60
        summary = f"{done} graphs, {findings} findings, {unstable} unstable, {minutes:.1f} CPU min"
        print(summary, flush=True)
kinds = [*TYPES, "integers"]
print(f"{'sessions':14}", *(f"{kind:>9}" for kind in kinds))
for path in [*PATHS, *PATTERNS, "refused"]:
    print(f"{path:14}", *(f"{taken[path, kind]:9}" for kind in kinds))
sys.exit(findings > 0)
