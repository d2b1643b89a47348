# ruff: noqa
from armwise.designs.switchback.timed_rows import (
    TimedRows as Log,
    open_timed_rows as open_log,
    known_regions,
    one_spelling,
    regions_of,
)  # noqa
