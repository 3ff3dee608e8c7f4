"""The one statistical model behind the default fit. docs/posterior.md has its equations."""
