"""The cross-validated choice of fusion's settings."""
