"""Cross-validation: folds, and a search over strengths."""
