"""Times in every spelling, and a `format` against Python's `strptime`."""

import datetime
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.schemas import InputError, SettingsError
from tests.pipeline.parse.own import ITEM, LABEL, run, seeds, write_schema
from tests.pipeline.shop import read

TIME = 'name = "time", role = "keep", type = "timestamp"'
NOON = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)


def times_of(folder, values, format=None, **options):
    column = TIME + (f', format = "{format}"' if format else "")
    log = {"y": [1] * len(values), "item": ["a"] * len(values), "time": values}
    if options.get("on_bad_row"):
        log["y"] = [n % 2 for n in range(len(values))]
    return [sample[-1] for sample in run(folder, log, LABEL, ITEM, column, **options)]


def test_noon_in_many_spellings(tmp_path):
    spellings = ["2024-03-01 12:00:00", "2024-03-01T12:00Z", "2024-03-01T14:00:00.000+02:00", "2024-03-01 07:00:00-05"]
    spellings += ["2024-03-01 12:00:00 UTC", "2024-03-01T12:00", "2024/03/01 12:00", "2024/3/1 12:00:00"]
    spellings += [" 1709294400", "1709294400.0", "1709294400000", "1709294400000000", "1709294400000000999"]
    log = "".join(f"1,a,{spelling}\n" for spelling in [*spellings, "", "NULL", "2024/03/01", "1709294400000.5"])
    times = [sample[-1] for sample in run(tmp_path, log, LABEL, ITEM, TIME)]
    assert times == [*[NOON] * len(spellings), None, None, NOON.replace(hour=0), NOON.replace(microsecond=500)]


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (pa.array([NOON, None], pa.timestamp("ns", "Asia/Tokyo")), None),
        (pa.array([NOON, None], pa.timestamp("ms")), None),
        (pa.array([1709294400_000000001, None], pa.timestamp("ns")), None),
        ([1709294400, None], None),
        ([1709294400e9, float("nan")], None),
        ([b"2024-03-01T12:00", b""], None),
        (["01/03/2024 12:00", ""], "%d/%m/%Y %H:%M"),
        (["2024-03-01 12:00:00", ""], "%F %T"),
        ([24030112, None], "%y%m%d%H"),
        (["2024030112.0", None], "%Y%m%d%H"),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_noon_in_parquet(values, format, tmp_path):
    assert times_of(tmp_path, values, format) == [NOON, None]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("2024-02-30", "is not a time in ISO 8601"),
        ("24-03-01", "is not a time"),
        ("01/03/2024", "give the column a `format`"),
        ("1.71E+09", "is not a time"),
        ("45352", "a spreadsheet's count of days"),
        ("45352.385417", "a spreadsheet's count of days"),
        ("-1", "list it in `missing`"),
        *((key, f'`format`: "{"%Y%m%d%H%M%S"[: len(key) - 2]}"') for key in ("202403", "19700101", "2100123123")),
        *((key, "may be a date or a Unix time") for key in ("202403010915", "20240301091500")),
        *((number, "leaves its unit in doubt") for number in ("50000000000", "253402300799", "5" + "0" * 16)),
    ],
)
def test_a_bad_time(cell, message, tmp_path):
    with pytest.raises(InputError, match=f"line 2, column time: '.*{message}"):
        run(tmp_path, f"1,a,1709294400\n0,b,{cell}\n", LABEL, ITEM, TIME)


def test_a_format_settles_a_number(tmp_path):
    times = times_of(tmp_path, [0, 45352, 2024030109], "%s")
    assert [time.timestamp() for time in times] == [0, 45352, 2024030109]


def test_sparks_times_far_from_today(tmp_path):
    times = [datetime.datetime(year, 12, 31, tzinfo=datetime.UTC) for year in (1, 9999)]
    table = pa.table({"y": [1, 0], "item": ["a", "b"], "time": times})
    pq.write_table(table, tmp_path / "log", use_deprecated_int96_timestamps=True, store_schema=False)
    samples = read(tmp_path / "log", tmp_path, write_schema(tmp_path, LABEL, ITEM, TIME))
    assert [sample["time"] for sample in samples] == times


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pa.array([2**62], pa.timestamp("ms")), "outside the years 1 to 9999"),
        (pa.array([5], pa.duration("s")), "has duration.* in the column time"),
        (pa.array([1709294400.0], pa.float32()), "32-bit float"),
    ],
    ids=["far", "duration", "float32"],
)
def test_parquet_values_that_are_no_times(values, message, tmp_path):
    with pytest.raises(InputError, match=message):
        times_of(tmp_path, values)


FORMATS = ["%d/%m/%Y %H:%M:%S.%f", "%y%m%d%H", "%Y%m%d", "%b %d, %Y %I:%M %p", "%A %B %d %Y", "%Y-%j %I", "%Y.%m"]
FORMATS += ["%d/%b/%Y:%H:%M:%S %z", "%a %Y-%m-%d %H:%M %Z", "%Y%%%m(%d)"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_means_what_it_does_in_python(format, tmp_path, monkeypatch):
    def by_python(text):
        try:
            time = datetime.datetime.strptime(text.strip(), format)
            return time.replace(tzinfo=time.tzinfo or datetime.UTC).astimezone(datetime.UTC)
        except (ValueError, OverflowError):
            return None

    for seed in seeds(1):
        draw = random.Random(seed)
        texts = []
        for _ in range(400):
            zone = datetime.timezone(datetime.timedelta(minutes=draw.choice([0, 0, 330, -480])))
            text = datetime.datetime.fromtimestamp(draw.uniform(-1e9, 4e9), zone).strftime(format)
            place = draw.randrange(len(text))
            changed = text[:place] + draw.choice(["", "0", "6", "9", " ", "x"]) + text[place + draw.randrange(2) :]
            texts.append(
                draw.choice([text, text.upper(), text.replace("0", "", 1), text.rstrip("0"), changed, changed])
            )
        texts = [text for text in texts if "." in format or not text.endswith(".0")]
        expected = [time for time in map(by_python, texts) if time]
        assert 50 < len(expected) < len(texts)
        assert times_of(tmp_path, texts, format, on_bad_row="skip", overwrite=True) == expected


@pytest.mark.parametrize("format", ["%H:%M", "%Y %U %w", "%c", "%Y-%m-%d %.f", "%Y %m %b", "%s %Y"])
def test_any_other_format_is_refused(format, tmp_path):
    with pytest.raises(SettingsError, match="The format of the column time"):
        times_of(tmp_path, ["2024"], format)
