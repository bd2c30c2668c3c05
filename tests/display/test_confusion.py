"""The plot of a confusion matrix."""

from reachlab.display.confusion import build_confusion_matrix, plot_confusion_matrix


def read_plot(cells):
    """Return the row labels, the column labels, and the count in each cell by its labels."""
    [axes] = plot_confusion_matrix(build_confusion_matrix(cells), "base").axes
    rows, columns = ([text.get_text() for text in axis.get_ticklabels()] for axis in (axes.yaxis, axes.xaxis))
    positions = ((text.get_position(), int(text.get_text())) for text in axes.texts)
    return rows, columns, {(rows[y], columns[x]): count for (x, y), count in positions}


def test_misses_beyond_the_column_limit_are_summed():
    cells = {("a", f"extra{index}"): 2 for index in range(12)}
    cells |= {("a", "a"): 1, ("b", "b"): 1, ("b", "rare1"): 1, ("b", "rare2"): 1}
    _, columns, counts = read_plot(cells)
    assert (len(columns), counts["b", "b"], counts["b", "(others)"]) == (15, 1, 2)


def test_misses_beyond_the_row_limit_are_summed():
    names = [f"tool{index}" for index in range(60)]
    cells = {(name, name): 5 for name in names}
    cells |= {(name, names[index - 1]): 1 + index % 3 for index, name in enumerate(names)}
    rows, _, counts = read_plot(cells)
    assert len(rows) == 25
    assert sum(count for (row, column), count in counts.items() if row != column) == 120


def test_similar_names_keep_their_difference():
    names = [
        f"{'github_' * repeats}{verb}{'_review' * repeats}" for verb in ("get", "set") for repeats in (3, 8)
    ]
    rows, columns, _ = read_plot({(name, name): 1 for name in names})
    assert rows == columns == sorted(names)
