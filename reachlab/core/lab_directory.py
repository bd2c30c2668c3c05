"""The default lab directory. It has its own module so that `reachlab --help` need not import the store."""

DEFAULT_LAB_DIRECTORY = ".reachlab"
