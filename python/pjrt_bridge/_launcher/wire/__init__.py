"""What the processes of a launch say to each other, and how values travel between them."""
