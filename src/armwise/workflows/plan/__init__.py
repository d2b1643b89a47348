"""Sample size, duration, power and the minimum detectable effect."""

from armwise.workflows.plan.planner import AATest, PlanBasis, PowerModel, plan

__all__ = ["AATest", "PlanBasis", "PowerModel", "plan"]
