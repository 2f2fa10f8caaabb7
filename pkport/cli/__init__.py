"""The `pkport` command, with a module for each subcommand."""
