from armwise.metrics import Direction, Metric, Missing, Role

__all__ = ["Direction", "Metric", "Missing", "Role"]
