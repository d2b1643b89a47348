import pytest

from armwise.designs.switchback.planning import candidates as designs
from armwise.designs.switchback.planning import plan as window_error_rate
from armwise.designs.units import planning as error_rate


@pytest.fixture(scope="module")
def short_plans():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(error_rate, "MOST_RUNS", 4)
        patch.setattr(window_error_rate, "MOST_RUNS", 200)
        patch.setattr(designs, "_WINDOWS", designs._WINDOWS[-1:])
        yield
