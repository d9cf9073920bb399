"""Timing, and the table that it ends in."""

import gc
import os
import platform
import re
import time
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

TABLES = Path(__file__).resolve().parents[2] / "docs" / "tables"


class Timed(NamedTuple):
    seconds: float
    result: object


def timed(call, budget=2.0, most=25):
    """The best of as many calls as fit in the budget, and at least one."""
    best, spent = None, 0.0
    for _ in range(most):
        gc.collect()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            start = time.perf_counter()
            result = call()
            seconds = time.perf_counter() - start
        best = Timed(seconds, result) if best is None or seconds < best.seconds else best
        if (spent := spent + seconds) > budget:
            break
    return best


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def duration(seconds):
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1000 * seconds)} ms"


def row(work, ours, peer, theirs, check=""):
    """Times in seconds."""
    return work, duration(ours), f"{peer}: {duration(theirs)}", f"{figure(theirs / ours)}×", check


def against(work, ours, peers, gap=None, tolerance=0.0, budget=2.0):
    """probreg against the fastest peer whose answer agrees. `gap` compares two results."""
    mine, agreeing = timed(ours, budget), {}
    for name, call in peers.items():
        theirs = timed(call, budget)
        distance = gap(mine.result, theirs.result) if gap else 0.0
        print(f"  {name}: {duration(theirs.seconds)}, gap {distance:.1g}", flush=True)
        if distance <= tolerance:
            agreeing[name] = theirs.seconds, distance
    if not agreeing:
        raise SystemExit(f"{work}: no peer's answer agrees with probreg's.")
    name = min(agreeing, key=agreeing.get)
    seconds, distance = agreeing[name]
    return row(work, mine.seconds, name, seconds, f"{distance:.1g}" if gap else "")


def report(rows, header, packages, path=None):
    """Print each row as it is measured, and write the table if `path` names a file."""
    lines = ["| " + " | ".join(header) + " |", "|" + "---|" * len(header)]
    for cells in rows:
        lines.append("| " + " | ".join(cells) + " |")
        print(lines[-1], flush=True)
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    footer = (
        f"{processor()}, {os.cpu_count()} cores. Python {platform.python_version()}, {versions}."
    )
    if path:
        (TABLES / path).write_text("\n".join([*lines, "", footer, ""]), encoding="utf-8")


def processor():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()
