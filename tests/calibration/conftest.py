import pytest


@pytest.fixture(autouse=True)
def _as_in_the_simulations(regions_by_name):
    """They take the regions in the order of their names."""
