"""Starting, watching and ending workers. docs/architecture.md shows how the processes relate."""
