"""Durations, dates and times mean the same in every unit and container."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from torch import nn

from firstspike.lab import Reading, load_data, load_inputs

SECONDS, LABELS = np.arange(12) * 90, np.arange(12) % 2
UNITS = ["s", "ms", "us", "ns"]


def containers(values, tmp_path):
    frame = pd.DataFrame({"wait": values, "label": LABELS})
    frame.to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", wait=values, label=LABELS)
    np.save(tmp_path / "a.npy", np.rec.fromarrays([values, LABELS], names=["wait", "label"]))
    files = [tmp_path / f"a.{suffix}" for suffix in ("parquet", "npz", "npy")]
    others = [frame.astype({"wait": kind}) for kind in ("category", object)]
    return [frame, pa.table(frame), *files, *others, (values[:, None], LABELS)]


@pytest.mark.parametrize("unit", UNITS)
def test_a_duration_is_read_in_seconds(tmp_path, unit):
    values = SECONDS.astype("m8[s]").astype(f"m8[{unit}]")
    for source in containers(values, tmp_path):
        assert load_inputs(source, nn.Linear(1, 2)).x[:, 0].tolist() == SECONDS.tolist()
    values[0] = "NaT"
    for source in containers(values, tmp_path):
        assert "1 missing" in load_data(source).notes[0]


def test_fractions_of_a_second_and_coarse_units():
    for values, seconds in [(np.array([[1500]], "m8[ms]"), 1.5), (np.array([[2]], "m8[D]"), 172_800)]:
        assert load_inputs(values, nn.Linear(1, 2)).x.item() == seconds
    with pytest.raises(ValueError, match=r"not timedelta64\[M\]"):
        load_inputs(np.array([[2]], "m8[M]"), nn.Linear(1, 2))


@pytest.mark.parametrize("unit", UNITS)
def test_dates_are_refused_or_kept_as_categories_of_the_same_names(tmp_path, unit):
    values = (np.datetime64("2024-01-02") + (SECONDS % 270).astype("m8[s]")).astype(f"M8[{unit}]")
    for source in containers(values, tmp_path):
        with pytest.raises(ValueError, match="'2024-01-02' is not a number"):
            load_data(source)
        names = load_data(source, Reading(keep="1")).legend.columns[0].categories
        assert names == ("2024-01-02", "2024-01-02 00:01:30", "2024-01-02 00:03:00")


def test_other_times_are_refused_and_can_be_ignored(tmp_path):
    frame = pd.DataFrame({"size": SECONDS / 7, "label": LABELS})
    frame.assign(wait=pd.to_timedelta(SECONDS, "s")).to_csv(tmp_path / "a.csv", index=False)
    clock = pa.array(SECONDS.astype(np.int32), pa.time32("s"))
    for source in [
        tmp_path / "a.csv",
        frame.assign(wait=pd.period_range("2024-01", periods=12, freq="M")),
        frame.assign(wait=pd.date_range("2024", periods=12, tz="UTC")),
        pa.table(frame).append_column("wait", clock),
        pa.table(frame).append_column("wait", clock.cast(pa.time64("ns"))),
    ]:
        with pytest.raises(ValueError, match=r"column 'wait'.*--ignore"):
            load_data(source)
        assert load_data(source, Reading(ignore="wait")).features == 1
