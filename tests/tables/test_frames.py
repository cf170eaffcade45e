import numpy as np
import pandas as pd
import polars as pl
import pytest

from riskcurve import InputError, read
from tests.support.inputs import column, tallies

OUTCOMES = {"Behaviour": ["007", "007", "b"], "success": [True, None, False]}


@pytest.mark.parametrize(
    "source",
    [
        pl.DataFrame(OUTCOMES),
        pl.LazyFrame(OUTCOMES).cast({"Behaviour": pl.Categorical, "success": pl.Float32}),
        pl.DataFrame(OUTCOMES).with_columns(extra=pl.lit([1, 2])),
        pd.DataFrame(OUTCOMES),
        pd.DataFrame(OUTCOMES).convert_dtypes().set_index("Behaviour"),
        pd.DataFrame(OUTCOMES).astype({"Behaviour": "category", "success": float}),
        np.array([[1, np.nan, 0]]),
        np.ma.array([[1, 1, 0]], mask=[[0, 1, 0]]),
        [[True, None, False]],
    ],
)
def test_frames_and_arrays(source):
    assert tallies(read(source)) == {"data": (1, 2, 0, 0, 1)}


def test_a_pair_of_arrays_keeps_its_order():
    (cell,) = read((np.arange(12), 20)).cells
    assert cell.counts["successes"].to_list() == list(range(12))
    assert read(([1, 2], pd.Series([5, 6]))).cells[0].counts["attempts"].to_list() == [5, 6]


def test_a_short_float_meets_its_own_threshold():
    frame = pl.DataFrame({"behavior": "a", "score": [0.7, 0.6]}).cast({"score": pl.Float32})
    (cell,) = read(frame, threshold=0.7).cells
    assert (cell.total("successes"), column(cell, "success")) == (1, [True, False])


def test_data_passes_through_but_takes_no_more_options():
    data = read([[0, 1]])
    assert read(data) is data
    with pytest.raises(InputError, match="already read"):
        read(data, design="adaptive")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([0, 1, 1], r"shape \(3,\)"),
        (([1, 2], [5, 5, 5]), "is not numbers"),
        (([6], 5), "more than"),
        ([[0.3, 1]], "`threshold`"),
        ([], "nothing to read"),
        (np.zeros((0, 3)), "no rows"),
        (None, "nothing to read"),
        ({"behavior": ["a"]}, "is not numbers"),
        (pl.DataFrame(), "no behavior column"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(InputError, match=message):
        read(source)
