"""What options name besides the data and the graph: schedules, rankings, held-out rows."""
