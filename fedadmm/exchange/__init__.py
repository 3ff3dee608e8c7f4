"""Sites that share no cluster: each sends a summary of its rows, and is sent a request."""
