"""A set of running workers, as the process that asked for them sees and steers it."""
