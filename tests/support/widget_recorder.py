"""Operate widgets from Python, by sending the messages that their front ends would send."""

import ipywidgets


class WidgetRecorder:
    """Records each widget that is created inside the `with` block, and closes it afterwards."""

    def __enter__(self):
        self.created = []
        ipywidgets.Widget.on_widget_constructed(self.created.append)
        return self

    def __exit__(self, *exception_info):
        ipywidgets.Widget.on_widget_constructed(None)
        for widget in self.created:
            widget.close()

    def find_widget(self, **traits):
        """Return the newest widget that has the values in `traits`."""
        return next(
            widget
            for widget in reversed(self.created)
            if all(getattr(widget, name, None) == value for name, value in traits.items())
        )

    def send_message(self, kind, **message):
        """Send `message` to the newest `PageWidget` of `kind`, and return that widget."""
        widget = self.find_widget(kind=kind)
        widget._handle_custom_msg(message, [])
        return widget
