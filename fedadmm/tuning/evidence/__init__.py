"""How do the devices differ? Each answer is a prior, and the marginal likelihood decides."""
