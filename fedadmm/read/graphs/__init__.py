"""The graph formats. Each reader returns a `Listing` of the pairs as they stand in the file."""
