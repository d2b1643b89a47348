"""The [bootstrap] section."""

from typing import Annotated

from pydantic import Field

from armwise.spec.fields import Count, Section


class Bootstrap(Section):
    resamples: Annotated[Count, Field(ge=200, le=100_000)] = 2_000
