"""What the launcher must know of other libraries."""
