"""Matrix products as library calls."""
