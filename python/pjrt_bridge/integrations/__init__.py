"""Glue for frameworks. Each module imports its framework; the rest of the package never does."""
