#!/usr/bin/env python3
"""Runs one benchmark against oxshmem and against a peer in turn, and sets the results by the targets.

A benchmark prints a line for each result: `row`, the row's name, `library` or `limit`, and the
nanoseconds of one operation or byte, with tabs between them.
"""

import argparse
import csv
import shlex
import statistics
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

# A row that is this close to the same work written bare has met any target.
NEAR_THE_LIMIT = 1.15
RATES = {"GB/s": 1.0, "G/s": 1.0, "M/s": 1e3}
TIMES = {"ns": 1.0, "us": 1e-3, "ms": 1e-6}

Samples = dict[str, list[float]]


@dataclass
class Target:
    """For a time, `ratio` is the most that ours may be of `against`; for a rate, the least.

    `against` is `peer`, `limit`, or a rate that a peer which is not run here has reached.
    """

    title: str
    unit: str = "GB/s"
    against: str = "peer"
    ratio: float = 1.0

    def show(self, nanoseconds: float | None) -> str:
        if nanoseconds is None:
            return ""
        if self.unit in RATES:
            return f"{RATES[self.unit] / nanoseconds:.4g} {self.unit}"
        return f"{TIMES[self.unit] * nanoseconds:.4g} {self.unit}"

    def judge(self, medians: dict[str, float]) -> list[str]:
        """The ratio, the target and the verdict."""
        is_rate = self.unit in RATES
        wanted = f"{'≥' if is_rate else '≤'} {self.ratio:g}× {self.against}"
        if self.against.isdigit():
            wanted += f" {self.unit}"
            medians = medians | {self.against: RATES[self.unit] / int(self.against)}
        if self.against not in medians:
            return ["", wanted, "not measured"]
        ours = medians["ours"]
        ratio = medians[self.against] / ours if is_rate else ours / medians[self.against]
        if ratio >= self.ratio if is_rate else ratio <= self.ratio:
            verdict = "met"
        elif ours <= NEAR_THE_LIMIT * medians.get("limit", 0) and self.beyond_limit(medians):
            verdict = "met: at the limit"
        else:
            verdict = "MISSED"
        return [f"{ratio:.3g}×", wanted, verdict]

    def beyond_limit(self, medians: dict[str, float]) -> bool:
        """Whether this machine does the bare work more slowly than the target asks."""
        factor = 1 / self.ratio if self.unit in RATES else self.ratio
        return medians["limit"] > factor * medians[self.against]


def read_targets(path: Path) -> dict[str, Target]:
    with path.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return {r["row"]: Target(r["title"], r["unit"], r["against"], float(r["ratio"])) for r in rows}


def measure(command: str, library: str, results: dict[str, Samples]) -> None:
    output = subprocess.run(shlex.split(command), check=True, stdout=subprocess.PIPE, text=True)
    for line in output.stdout.splitlines():
        match line.split("\t"):
            case ["row", row, who, nanoseconds]:
                results[row][library if who == "library" else who].append(float(nanoseconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", type=Path, help="a table of targets")
    parser.add_argument("ours", help="the command that runs the benchmark on oxshmem")
    parser.add_argument("peer", help="the command that runs it on the peer")
    parser.add_argument("--rounds", type=int, default=3, help="how often each is run")
    options = parser.parse_args()

    targets = read_targets(options.targets)
    results: dict[str, Samples] = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        measure(options.ours, "ours", results)
        measure(options.peer, "peer", results)

    print("| Work | oxshmem | Peer | Limit | Ratio | Target | |\n" + "|---" * 7 + "|")
    for row, samples in results.items():
        target = targets.get(row, Target(row))
        medians = {who: statistics.median(times) for who, times in samples.items()}
        figures = [target.show(medians.get(who)) for who in ("ours", "peer", "limit")]
        print("|", " | ".join([target.title, *figures, *target.judge(medians)]), "|")


if __name__ == "__main__":
    main()
