"""Time and peak memory of `armwise policy --out` on a synthetic factorial experiment.

PYTHONPATH=tests python benchmarks/policy_scale.py USERS FEATURES
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from support.responders import FACTORS, RUNS, promotions

if __name__ == "__main__":
    users, features = map(int, sys.argv[1:])
    world = promotions(users, seed=0, moves=1.5, features=features)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table = world.table.assign(arm=[f"arm{arm + 1}" for arm in world.arm])
        table.to_parquet(folder / "users.parquet")
        arms = table.drop_duplicates("arm")[["arm", *FACTORS]]
        arms.assign(share=1 / len(RUNS), held_out=False).to_csv(folder / "arms.csv", index=False)
        lines = ['design = "factorial"', "[data]", 'source = "users.parquet"', 'unit = "user"']
        lines += ['arm = "arm"', "[factors]"]
        lines += [f"{name} = {json.dumps(levels)}" for name, levels in FACTORS.items()]
        lines += ["[factorial]", 'table = "arms.csv"']
        lines += [
            f"features = {json.dumps(world.experiment.features)}",
            "[metrics.y]",
            'mean = "y"',
        ]
        (folder / "test.toml").write_text("\n".join(lines))
        command = [sys.executable, "-m", "armwise", "policy", "test.toml", "--out", "out.parquet"]
        with subprocess.Popen(command, cwd=folder) as process:
            used = os.wait4(process.pid, 0)[2]
        captured = world.captured(pd.read_parquet(folder / "out.parquet").recommended_arm)
    print(
        f"{used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss / 1e6:.2f} GB at the peak"
    )
    print(f"{captured:.1%} of the possible gain")
