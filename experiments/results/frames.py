"""Turns result tables into pandas DataFrames. It is imported only when one is asked for, as pandas loads slowly."""

from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from experiments.results.files import Row


def frame_of(rows: list[Row], columns: Sequence[str], text_columns: Collection[str]) -> pd.DataFrame:
    """Returns the rows as a DataFrame, in which a column of numbers that has no value at all still holds floats."""
    frame = pd.DataFrame(rows, columns=list(columns))
    empty = [name for name in columns if name not in text_columns and frame[name].isna().all()]
    return frame.astype(dict.fromkeys(empty, float))


def stacked(parts: Iterable[tuple[Row, pd.DataFrame]], labels: Sequence[str]) -> pd.DataFrame:
    """Returns the frames one below the other, each with its own values of the `labels` in front."""
    frames = [
        pd.concat([pd.DataFrame({name: row[name] for name in labels}, frame.index), frame], axis=1)
        for row, frame in parts
    ]
    with_rows = [frame for frame in frames if len(frame)] or frames  # an empty one would change the columns' types
    return pd.concat(with_rows, ignore_index=True) if with_rows else pd.DataFrame(columns=list(labels))
