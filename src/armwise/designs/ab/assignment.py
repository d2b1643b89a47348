from armwise.designs.units.assignment import UnitAssignment as ABAssignment  # noqa: F401
