"""The `pjrt-bridge` command, one file a subcommand."""
