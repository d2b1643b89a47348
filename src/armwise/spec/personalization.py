"""The [personalization] section."""

from armwise.spec.fields import Flag, Name, Names, Section


class Personalization(Section):
    features: Names = ()
    metric: Name | None = None
    models: Names = ()
    unlaunched: Flag = False
    always: Flag = False
