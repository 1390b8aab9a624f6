"""From what the user names as a model to the graph that the planner takes."""
