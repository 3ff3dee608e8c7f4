"""Experiments that run with one command. Each measures its replicates, then draws its page."""
