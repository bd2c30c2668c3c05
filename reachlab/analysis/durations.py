"""Format durations for reports and plot axes."""


def format_duration(ms: float) -> str:
    """Format `ms` with three significant digits and a unit.

    >>> format_duration(0.0412), format_duration(182.4), format_duration(2500)
    ('0.04 ms', '182 ms', '2.5 s')
    """
    if abs(ms) < 999.5:
        return f"{round(ms, 2) + 0:.3g} ms"
    return f"{ms / 1000:.3g} s" if abs(ms) < 999_500 else f"{ms / 1000:,.0f} s"
