"""What runs in the template. The `caller` subpackage runs in the process that uses one."""
