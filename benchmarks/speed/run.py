"""Time armwise beside its peers and a bare floor, and print the table of docs/speed.md."""

import argparse
import json
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import FITS, PEER_RESAMPLES, RESAMPLES

_HERE = Path(__file__).parent
_SMALL_ROWS, _REPEATS = 20_000, 3
_MOST_GROWTH, _MOST_BYTES = 12, 4e9
# Estimates must agree to this many standard errors, and the errors to this share.
_CLOSE = 0.1
# The errors of 100 resamples are themselves uncertain by 5%.
_CLOSE_RESAMPLED = 0.2


@dataclass(frozen=True)
class Race:
    title: str
    job: str
    table: str
    rows: int
    peer: str = ""
    target: float = 0  # how many times as fast as the peer
    peer_job: str = ""  # where it is not `job`
    peer_scale: float = 1  # the job's work over the peer's


_BY_RESAMPLES = {"peer_scale": RESAMPLES / PEER_RESAMPLES}
RACES = [
    Race("Five metrics", "metrics", "users", 10_000_000, "tea-tasting", 1),
    Race("Five metrics, with ids", "ids", "users", 10_000_000, "tea-tasting", 1 / 3, "metrics"),
    Race("`mlm`", "mlm", "deliveries", 2_000_000, "mixedlm", 5),
    Race("`cluster`", "cluster", "deliveries", 2_000_000, "statsmodels", 2),
    Race("`simulate`", "simulate", "history", 300_000, "cluster-experiments", 2_000, "", FITS),
    Race("`bootstrap`", "bootstrap", "users", 1_000_000, "SciPy", 8, **_BY_RESAMPLES),
    Race("Median", "median", "users", 1_000_000, "SciPy", 50, **_BY_RESAMPLES),
    Race("`buckets`", "buckets", "users", 1_000_000, "SciPy", 8, "bootstrap", **_BY_RESAMPLES),
    Race("Large switchback", "city", "city", 20_000_000),
]
_SCALED = ("metrics", "ids", "city")


@dataclass(frozen=True)
class Timed:
    wall: float
    cpu: float
    peak: float
    answer: list[float | None]
    parts: dict[str, list[float]]  # the wall and CPU time of each

    def profile(self) -> list[tuple[str, float, float]]:
        parts = [(title, wall, cpu) for title, (wall, cpu) in self.parts.items()]
        wall, cpu = (sum(part[clock] for part in parts) for clock in (1, 2))
        return parts and [*parts, ("the checks, and the rest", self.wall - wall, self.cpu - cpu)]

    def cells(self) -> list[str]:
        wall, cpu = (f"{x:,.{2 if x < 100 else 0}f}" for x in (self.wall, self.cpu))
        estimate, error = self.answer
        answer = [f"{estimate:.5f}"] if estimate is not None else []
        answer += [f"± {error:.5f}"] if error is not None else []
        return [wall, cpu, f"{self.peak / 1e6:,.0f}", " ".join(answer)]


class Bench:
    def __init__(self, folder: Path, peers: str, share: float) -> None:
        self._folder, self._peers, self._share = folder, peers, share
        self._times: dict[tuple[str, str, int], Timed] = {}
        self.disagreements = 0

    def race(self, race: Race) -> None:
        ours, their_job = self._timed("ours", race.job, race), race.peer_job or race.job
        self._line(race, race.rows, "armwise", ours, "")
        for title, wall, cpu in ours.profile():
            print(f"| | | \u2026 {title} | {wall:.2f} | {cpu:.2f} | | | |")
        if race.peer:
            peer = self._timed("peers", their_job, race, scale=race.peer_scale)
            speed, memory = peer.wall / ours.wall, ours.peak / peer.peak
            outcome = f"{_times(speed)} as fast; {_goal(speed >= race.target, _times(race.target))}"
            if race.job == "metrics":
                outcome += f". {memory:.0%} of the memory; {_goal(memory <= 1 / 3, '33%')}"
            scaled = ", scaled" if race.peer_scale != 1 else ""
            self._line(
                race, 0, race.peer + scaled, peer, outcome + self._compared(race, ours, peer)
            )
        floor = self._timed("floors", their_job, race)
        outcome = f"{_times(ours.wall / floor.wall)} as long" + self._compared(race, ours, floor)
        self._line(race, 0, "floor", floor, outcome)
        if race.job in _SCALED:
            tenth = self._timed("ours", race.job, race, race.rows // 10)
            self._line(race, race.rows // 10, "armwise", tenth, _growth(tenth, ours))

    def huge(self, race: Race) -> None:
        ours = self._timed("ours", race.job, race, 10 * race.rows, repeats=1)
        memory = _goal(ours.peak < _MOST_BYTES, f"{_MOST_BYTES / 1e9:g} GB")
        outcome = f"{_growth(self._timed('ours', race.job, race), ours)}. Memory: {memory}"
        self._line(race, 10 * race.rows, "armwise", ours, outcome)

    def _compared(self, race: Race, ours: Timed, other: Timed) -> str:
        (estimate, error), (their_estimate, their_error) = ours.answer, other.answer
        if their_error is None:  # an unadjusted difference, which only has to be near
            close = abs(estimate - their_estimate) < 2 * error
        else:
            tolerance = _CLOSE if race.peer_scale == 1 else _CLOSE_RESAMPLED
            close = abs(their_error / error - 1) < tolerance
            close &= estimate is None or abs(estimate - their_estimate) < _CLOSE * error
        self.disagreements += not close
        return "" if close else ". **The answers differ**"

    def _line(self, race: Race, rows: int, who: str, timed: Timed, outcome: str) -> None:
        job = [race.title, f"{int(rows * self._share):,}"] if rows else ["", ""]
        print(f"| {' | '.join([*job, who, *timed.cells(), outcome])} |", flush=True)

    def _timed(
        self, who: str, job: str, race: Race, rows: int = 0, scale: float = 1, repeats: int = 0
    ) -> Timed:
        rows = int((rows or race.rows) * self._share)
        if (who, job, rows) not in self._times:
            python = self._peers if who == "peers" else sys.executable
            tables = (self._table(race.table, size) for size in (_SMALL_ROWS, rows))
            repeats = repeats or (_REPEATS if scale == 1 else 1)
            found = json.loads(_output(python, who, job, repeats, *tables).splitlines()[-1])
            for clock, seconds in zip(
                ("wall", "cpu"), found["parts"].get("scaled", ()), strict=False
            ):
                found[clock] += (scale - 1) * seconds
            self._times[who, job, rows] = Timed(**found)
        return self._times[who, job, rows]

    def _table(self, name: str, rows: int) -> Path:
        path = self._folder / f"{name}-{rows}.parquet"
        if not path.exists():
            _output(sys.executable, "tables", name, rows, path)
        return path


def _output(python: str, module: str, *arguments: object) -> str:
    command = [python, str(_HERE / f"{module}.py"), *map(str, arguments)]
    # DuckDB spills to stay within a container's limit, or one that a scheduler states like this.
    limit = {"SLURM_MEM_PER_NODE": f"{_MOST_BYTES / 2**20:.0f}"}
    return subprocess.check_output(command, env=os.environ | limit, text=True)


def _times(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 1 else 1 if ratio < 100 else 0}f}\u00d7"


def _goal(is_met: bool, goal: str) -> str:
    return f"goal {goal} {'met' if is_met else '**missed**'}"


def _growth(fewer: Timed, more: Timed) -> str:
    growth = more.wall / fewer.wall
    goal = _goal(growth <= _MOST_GROWTH, _times(_MOST_GROWTH))
    return f"{_times(growth)} as long for ten times the rows; {goal}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="the Python of the peers' environment")
    parser.add_argument("--only", nargs="+", choices=[race.job for race in RACES])
    parser.add_argument("--share", type=float, default=1, help="of the rows, for a quick trial")
    parser.add_argument("--huge", action="store_true", help="also run 100 million users")
    options = parser.parse_args()
    races = [race for race in RACES if race.job in (options.only or [race.job])]
    print(f"On {os.cpu_count()} {platform.machine()} cores, under {platform.system()}:\n")
    print("| Job | Rows | With | Wall s | CPU s | Peak MB | Answer | armwise against it |")
    print("|---|--:|---|--:|--:|--:|---|---|", flush=True)
    with TemporaryDirectory(prefix="armwise-bench-") as folder:
        bench = Bench(Path(folder), options.peers, options.share)
        for race in races:
            bench.race(race)
            if options.huge and race.peer == "tea-tasting":
                bench.huge(race)
    return 1 if bench.disagreements else 0


if __name__ == "__main__":
    sys.exit(main())
