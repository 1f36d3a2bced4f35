"""The only code that runs a graph."""
