"""All that the launcher needs of Linux, and of CPython's private names."""
