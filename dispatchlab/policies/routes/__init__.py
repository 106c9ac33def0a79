"""The single-vehicle route planner: `plan_route` for one route, `planner.Planner` for a batch."""
