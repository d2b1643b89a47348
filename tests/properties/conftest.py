import pytest

from armwise.planning import error_rate
from armwise.planning.switchback import designs
from armwise.planning.switchback import error_rate as window_error_rate


@pytest.fixture(scope="module")
def short_plans():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(error_rate, "MOST_RUNS", 4)
        patch.setattr(window_error_rate, "MOST_RUNS", 200)
        patch.setattr(designs, "_WINDOWS", designs._WINDOWS[-1:])
        yield
