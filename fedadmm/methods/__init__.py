"""The ways to borrow strength: fusion, the baselines and FedKNN. `dispatch` holds their table."""
