from datetime import date, time

import numpy as np
import pytest

from ohrl.errors import InputError
from ohrl.tables.table import read_table
from ohrl.tables.turnover import turnover


def readings(cells):
    return read_table({"t": cells.split("|") if isinstance(cells, str) else cells}).times("t")


def moments(cell):
    return {np.datetime64(int(times[0]), "ns") for times in readings([cell]).values()}


@pytest.mark.parametrize(
    "cell",
    [
        date(2024, 1, 31),
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/24 12:00 AM",
        "31.01.2024 00:00",
        "31.1.24",
        "31-Jan-24",
        "31JAN2024",
        "2024年1月31日",
        "Wednesday, January 31st, 2024",
        "Wed, 31 Jan 2024 00:00:00 GMT",
        "Jan 31, 2024 at 12 AM",
        "2024-W05-3",
        "20240131T000000Z",
        "2024-01-30 24:00",
        "2024-01-31T01:30:00.000+01:30",
        "2024-01-30 19:00:00-05",
        "2024-01-31T00:00:00Z",
    ],
)
def test_dates_in_their_usual_spellings(cell):
    assert moments(cell) == {np.datetime64("2024-01-31", "ns")}


@pytest.mark.parametrize(
    "cell",
    ["2024-W27", "2024W27", "W27 2024", "2024Q3", "2024-Q3", "Q3 2024", "Q3/24", "2024H2", "Jul-24",
     "July 2024", "2024-07", "07/2024", "07.2024", "2024M07", "2024-07-01/2024-07-07"],
)  # fmt: skip
def test_a_period_is_its_first_day(cell):
    assert moments(cell) == {np.datetime64("2024-07-01", "ns")}


@pytest.mark.parametrize(
    "cells",
    [
        "Nov-23|Dec-23|Jan-24",
        "Nov-29|Nov-30|Dec-01|Dec-02",
        "29-Nov|1-Dec",
        "Sept|October|Nov",
        "Mon|Tuesday|Sun",
        "2024.9|2024.10|2025.1",
        "2024.11|2024.12|2025.01",
        "2024.25|2024.5|2024.75",
        "1.9|1.10|2.1",
        "0.25|0.5|1.0",
        "31012024|01022024",
        [31012024, 1022024],
        "01312024|02012024|01012025",
        "310124|010224",
        "112023|122023|012024",
        [240130, 240131, 240201],
        [20241231, 20250101],
        [202452, 202501],
        "Week 9|Week 10",
        "t9|t10",
        "9:00|10:00|25:30",
        "11 am|1 pm",
    ],
)
def test_times_rise_under_every_reading(cells):
    found = readings(cells)
    assert found
    assert all((np.diff(times) > 0).all() for times in found.values())


@pytest.mark.parametrize("cells", ["01/02/2024|02/01/2024", "2024.9|2024.11", [311224, 110125]])
def test_times_that_fit_two_orders_have_two_readings(cells):
    assert {tuple(np.argsort(times)) for times in readings(cells).values()} == {(0, 1), (1, 0)}


@pytest.mark.parametrize("cell", ["soon", "31/02/2024", "9999-12-31", "2024-01-01 10:75"])
def test_a_cell_that_is_no_time_is_named(cell):
    with pytest.raises(InputError, match=f"row 2, column 't': '{cell}' is not a time"):
        readings(["01/02/2024", cell])


@pytest.mark.parametrize(
    ("cells", "row"),
    [
        ("22:00|23:00|00:00", 2),
        ([time(23), time(0)], 1),
        ("00:00|23:00|22:00", 1),
        ("23:00|00:00|22:00", 1),
        ([52, 1], 1),
        ([2, 1, 52, 51], 2),
        ([11, 12, 1, 2], 2),
        ("Fri|Mon|Tue", 1),
        ("Oct|Jan", 1),
        ("31-Dec|1-Jan", 1),
        ("2024-10-27 02:40|2024-10-27 02:10|2024-10-27 03:00", 1),
        ("2024-10-28 02:40|2024-10-28 02:10", None),
        ("10:00|09:00|11:00", None),
        ([1, 51, 52], None),
        ([52, 51, 50], None),
        ([3, 1, 2], None),
        (np.random.default_rng(0).permutation(52), None),
    ],
)
def test_times_that_start_a_new_cycle_are_found(cells, row):
    times = next(iter(readings(cells).values()))
    assert turnover(times, np.zeros(len(times), int)) == row
    assert turnover(times, np.arange(len(times))) is None


@pytest.mark.parametrize(
    "clock", ["", " 23:05:09", "T23:05:09.25", "T23:05:09Z", " 23:05:09-03:30"]
)
def test_iso_dates_are_read_as_those_that_need_rewriting(clock):
    assert moments(f"2024-01-31{clock}") == moments(f"2024/01/31{clock}")
