"""The table of regions that can affect each other."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.sources import open_source
from armwise.spec.experiment import Data
from armwise.stats.moments import Indices
from armwise.text import folded, listed, quoted, suggestion

MOST_PAIRS = 100_000
_KEY, _COLUMNS = "switchback.neighbours", ("region", "neighbour")


def read_neighbours(path: str | Path, folder: Path, data: Data, regions: Sequence[str]) -> Indices:
    """(pairs, 2) numbers among `regions`. A region with a blank neighbour has none."""
    if not data.region:
        raise ArmwiseError(f"{_KEY} needs the rows' regions. Set data.region, or remove it.")
    wanted = dict.fromkeys(_COLUMNS, "A table of neighbours")
    with open_source(path, wanted, data.timezone, folder, _KEY) as source:
        labels = [as_labels(source.columns[name]) for name in _COLUMNS]
        columns = source.table.fetch(labels, most=MOST_PAIRS + 1)
    if len(columns[0]) > MOST_PAIRS:
        raise ArmwiseError(f"{_KEY} has more than {MOST_PAIRS:,} rows. Merge the closest regions.")
    names = [pair for pair in zip(*(own.tolist() for own in columns), strict=True) if all(pair)]
    number = {folded(name): at for at, name in enumerate(regions)}
    for name in sorted({name for pair in names for name in pair}):
        if folded(name) not in number:
            raise ArmwiseError(
                f"{_KEY} names {quoted(name)}, but the test has only {listed(regions)}."
                f"{suggestion(name, regions)} List only regions that are in the test."
            )
    if not names:
        raise ArmwiseError(f"{_KEY} holds no pair of regions. Fill it in, or remove the key.")
    return np.array([[number[folded(name)] for name in pair] for pair in names], dtype=np.intp)
