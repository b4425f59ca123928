"""What runs in the template. `caller` beside it runs in the process that uses one."""
