"""Runs the benchmarks named, or all of them, one after another. Each writes NAME.json as it ends.

The race is `python -m benchmarks.race`. `python -m benchmarks.report` puts the results in the docs.
"""

import argparse
import asyncio
import sys
import time
from pathlib import Path

from benchmarks import record
from benchmarks.process import Failed
from benchmarks.suite import SUITE


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:<19} {benchmark.about}" for name, benchmark in SUITE.items()),
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="one of those below")
    parser.add_argument("--results", type=Path, default=record.RESULTS, help="where the files go")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SUITE]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(SUITE)}")
    if sys.platform != "linux":
        parser.error("memory and CPU are read from /proc, so this needs Linux")
    try:
        options.results.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot use {options.results} for --results: {error.strerror}")
    return options


def main(options: argparse.Namespace) -> int:
    failed = []
    for name in options.names or SUITE:
        print(f"{name}: {SUITE[name].about}", file=sys.stderr, flush=True)
        began = time.monotonic()
        try:
            figures = asyncio.run(SUITE[name].run())
        except Failed as error:
            print(f"{name}: FAILED. {error}", file=sys.stderr, flush=True)
            failed.append(name)
        else:
            path = record.save(options.results / f"{name}.json", f"python -m benchmarks {name}", figures)
            print(f"{path}, in {time.monotonic() - began:.0f} s", flush=True)
    if failed:
        print(f"No new result for {', '.join(failed)}.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main(parse()))
    except KeyboardInterrupt:
        sys.exit(130)
