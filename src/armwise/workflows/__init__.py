"""The commands that serve every design: analyze, simulate, plan and forecast."""
