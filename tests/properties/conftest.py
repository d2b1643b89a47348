import pytest

from armwise.designs.switchback.planning import candidates as designs
from armwise.workflows.plan import planner


@pytest.fixture(scope="module")
def short_plans():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "MOST_AA_RUNS", 4)
        patch.setattr(designs, "_WINDOWS", designs._WINDOWS[-1:])
        yield
