"""These scripts run in their own environment, so pytest must not import them for doctests."""

collect_ignore_glob = ["*.py"]
