"""The [bootstrap] section."""

from typing import Annotated

from pydantic import Field

from armwise.spec.fields import Count, Section
from armwise.spec.limits import MOST_RESAMPLES


class Bootstrap(Section):
    resamples: Annotated[Count, Field(ge=200, le=MOST_RESAMPLES)] = 2_000
