import os

import pytest
from hypothesis import settings

# The matrices are tiny, so BLAS threads only get in the way of parallel test workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("seeded")
