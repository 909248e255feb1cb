"""Runs many seeds: `PYTHONPATH=integration .tools/venv/bin/python -m programs FIRST COUNT`."""

import argparse
import os
import re
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from interpreter import Fault, Unsupported
from toolchain.project import Project

from .routes import RIGHT, ROUTES, Case


def try_seed(seed: int, names: list[str], routes_per_seed: int) -> list[tuple[str, str]]:
    """Each route's name and outcome. Successive seeds take successive routes."""
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        case = Case(seed, Project(Path(folder)))
        # Seeds that are six apart have the same GPU and the same kind of -O levels.
        for step in range(min(routes_per_seed, len(names))):
            name = names[(seed // 6 * routes_per_seed + step) % len(names)]
            try:
                outcome = case.outcome(name)
            except (AssertionError, Fault, RuntimeError, Unsupported) as error:
                outcome = f"{type(error).__name__}: {error}"
            if outcome != RIGHT:
                print(f"seed {seed}, {name}: {outcome}", flush=True)
            outcomes.append((name, outcome.partition(":")[0]))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser("programs", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--routes", type=int, default=len(ROUTES), help="routes for each seed (default: all)")
    parser.add_argument("--only", default="", help="a regular expression for the routes to take")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    names = [it for it in ROUTES if re.search(options.only, it)]
    work = partial(try_seed, names=names, routes_per_seed=options.routes)
    with ProcessPoolExecutor(options.jobs) as pool:
        counts = Counter(it for row in pool.map(work, seeds) for it in row)
    for (name, outcome), count in sorted(counts.items()):
        print(f"{count:5} {name}: {outcome}")
    raise SystemExit(any(outcome != RIGHT for _, outcome in counts))


if __name__ == "__main__":
    main()
