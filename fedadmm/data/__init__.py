"""The steps from tables to the rows of devices: roles of columns, owners, encoding, checks."""
