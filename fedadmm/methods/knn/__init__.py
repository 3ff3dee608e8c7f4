"""FedKNN, and the weighted M-estimators of which it is one."""
