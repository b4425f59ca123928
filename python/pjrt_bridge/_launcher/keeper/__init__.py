"""What runs in the parent of one set of workers."""
