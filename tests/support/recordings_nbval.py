"""A pytest plugin that adapts nbval to reachlab's outputs."""

from nbformat import from_dict
from nbval.plugin import IPyNbFile


def remove_blank_outputs(outputs):
    """Return `outputs` without the empty output that a finished progress bar leaves."""
    return [output for output in outputs if output.get("data") != {"text/plain": ""}]


def pytest_collectstart(collector):
    if isinstance(collector, IPyNbFile):
        # Each result's text/plain has the same content, without the CSS and the images.
        collector.skip_compare += ("text/html",)
        collector.get_kernel_message = _apply_display_updates(collector.get_kernel_message)


def pytest_itemcollected(item):
    compare = item.compare_outputs
    item.compare_outputs = lambda actual, expected: compare(remove_blank_outputs(actual), expected)


def _apply_display_updates(receive):
    """Wrap `receive` to apply `update_display_data`. nbval ignores it, and would compare stale output."""
    displays = {}

    def get_kernel_message(*args, **options):
        while True:
            message = receive(*args, **options)
            content = message["content"]
            display_id = (content.get("transient") or {}).get("display_id")
            if message["msg_type"] != "update_display_data":
                if display_id:
                    content["data"] = displays[display_id] = from_dict(content["data"])
                return message
            if display_id in displays:
                displays[display_id].clear()
                displays[display_id].update(content["data"])

    return get_kernel_message
