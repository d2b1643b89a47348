"""The [personalization] section."""

from armwise.spec.fields import Names, Section


class Personalization(Section):
    features: Names = ()
