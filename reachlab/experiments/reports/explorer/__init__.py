"""The results explorer: one script over one payload, for notebooks, HTML reports and the workbench."""
