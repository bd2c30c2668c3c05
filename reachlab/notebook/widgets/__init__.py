"""Widgets with custom JavaScript. Each module is imported only when its widget is displayed."""
