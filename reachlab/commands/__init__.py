"""The commands that `%reach` and the command line share. Each module lists its commands in `COMMANDS`."""
