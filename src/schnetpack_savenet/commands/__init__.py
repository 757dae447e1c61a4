"""What the subcommands of `savenet` do."""
