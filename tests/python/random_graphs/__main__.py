"""Checks the graphs of a range of seeds, and prints each finding as a small model."""

import argparse
import faulthandler
import itertools
import sys
import time

from .checks import Unstable, finding
from .generator import generate

parser = argparse.ArgumentParser("python -m random_graphs", description=__doc__)
parser.add_argument("count", type=int)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--step", type=int, default=1, help="from seed 30, 31 takes the large graphs")
arguments = parser.parse_args()

faulthandler.enable()
seeds = itertools.count(arguments.first, arguments.step)
findings = unstable = 0
for done, seed in enumerate(itertools.islice(seeds, arguments.count), 1):
    print(f"seed {seed}", end="\r", file=sys.stderr)  # a crash leaves its seed in view
    try:
        if found := finding(generate(seed)):
            findings += 1
            print(found, end="\n\n", flush=True)
    except Unstable:
        unstable += 1
    if done % 500 == 0 or done == arguments.count:
        minutes = time.process_time() / 60
        summary = f"{done} graphs, {findings} findings, {unstable} unstable, {minutes:.1f} CPU min"
        print(summary, flush=True)
sys.exit(findings > 0)
