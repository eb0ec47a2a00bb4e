"""Writes docs/performance.md, its picture and the README's table from the result files of one commit on one card.

    python tools/performance.py results

It first runs the benchmarks whose files `results/COMMIT` lacks, so a run that was cut short goes on where it stopped.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from benches import Results, _report

ROOT = Path(__file__).parents[1]
PARTS = {"usual": [], "sweep": ["sweep", "-a", "Seed=[41,42,43]"], "train": ["train"]}  # no tuning saw those seeds
PACKAGES = "numba", "numba-cuda", "cuda-cccl", "torch", "torch-geometric", "jax"


def current_commit() -> str:
    name = subprocess.check_output(["git", "describe", "--always", "--dirty", "--exclude=*"], cwd=ROOT, text=True)
    if "dirty" in name:
        sys.exit("the figures must be of one commit, so commit your changes first")
    return name.strip()


def measure(folder: Path, parts: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for part in parts:
        if not (path := folder / f"{part}.json").exists():
            installed = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions()}
            (folder / "versions").write_text(
                json.dumps({name: installed[name] for name in PACKAGES if name in installed})
            )
            partial = path.with_suffix(".partial")
            command = [sys.executable, "-m", "benches", "--quiet", "--progress", "--json", str(partial), *PARTS[part]]
            if subprocess.run(command, cwd=ROOT, check=False).returncode:
                sys.exit(f"{part} failed, and its states are in {partial}")
            partial.rename(path)


def write(folder: Path, root: Path = ROOT) -> None:
    runs = [Results.load(path) for path in sorted(folder.glob("*.json"))]
    if len(cards := {run.device for run in runs}) != 1:
        sys.exit(f"the figures must be of one card, but those in {folder} are of {sorted(cards)}")
    (card,), measurements = cards, [m for run in runs for m in run.measurements]
    versions = json.loads((folder / "versions").read_text())
    (root / "docs" / "performance.md").write_text(_report.page(measurements, card, folder.name, versions))
    _report.picture(measurements, card).savefig(root / "docs" / "performance.png", dpi=110)
    readme, headline = root / "README.md", _report.headline(measurements, card)
    readme.write_text(
        re.sub(r"(?s)(<!-- speed -->\n).*(<!-- /speed -->)", lambda m: m[1] + headline + m[2], readme.read_text())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the folder of the result files")
    parser.add_argument("--commit", help="its name, for a copy without git's history, or for an earlier run's files")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="run these parts, and write nothing")
    options = parser.parse_args()
    own = options.results.resolve() / (options.commit or current_commit())
    measure(own, options.only or list(PARTS))
    if not options.only:
        write(own)
