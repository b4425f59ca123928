"""What runs in the template, and in the keeper that it forks for each launch."""
