"""Time the assignment of a million synthetic ids, from a CSV file to a CSV file, and of one."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import armwise

UNITS = 1_000_000

if __name__ == "__main__":
    experiment = armwise.Experiment(design="ab", name="speed", data={"unit": "user"})
    with TemporaryDirectory() as folder:
        units = Path(folder, "units.csv")
        units.write_text("user\n" + "".join(f"{unit}\n" for unit in range(UNITS)))
        start = time.process_time()
        experiment.assign(units, out=Path(folder, "assigned.csv"))
        print(f"assign: {time.process_time() - start:.1f} s of CPU")
    start = time.process_time()
    for unit in range(UNITS):
        experiment.arm_for(unit)
    print(f"arm_for: {(time.process_time() - start) / UNITS * 1e6:.1f} microseconds")
