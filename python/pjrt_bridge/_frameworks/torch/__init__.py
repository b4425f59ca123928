"""What the launcher must know of torch."""
