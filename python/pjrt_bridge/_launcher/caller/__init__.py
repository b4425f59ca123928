"""What runs in the process that asks for a launch."""
