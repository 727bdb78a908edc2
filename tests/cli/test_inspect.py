import json

from tests.cli.calls import T, call, stamps, write_table


def mast(tmp_path, directions):
    rows = zip(stamps(7, rate=1), [18, 36, "", 54, 18, 18, 18], directions, range(7), strict=True)
    kept = [row for at, row in enumerate(rows) if at != 4]
    return write_table(tmp_path / "mast.csv", "time,WS (km/h),WD,Temp", kept)


def test_each_columns_role_unit_range_and_missing_share(tmp_path):
    path = mast(tmp_path, [200, -1, 220, 230, 240, 250, 77])
    status, out, _ = call("inspect", path, "--missing", "77")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert lines[2:5] == [
        "WS (km/h) speed, by its name km/h, as the file states 5 to 15 m/s 16.7%",
        "WD direction, by its name deg, assumed 200 to 250° 33.3%",
        "Temp - - 0 to 6 0.0%",
    ]
    assert "1 Hz by the stamps" in lines
    found = json.loads(call("inspect", path, "--json", "--rate", "10min").out)
    assert [column["role"] for column in found["columns"]] == ["time", "speed", "direction", None]
    stream = found["streams"][0]
    assert [stream[key] for key in ("start", "dt", "samples", "gaps")] == [T, 600, 6, 1]


def test_a_refusal_still_shows_the_columns(tmp_path):
    status, out, err = call("inspect", mast(tmp_path, [4.1, 4.2, 4.3, 4.2, 4.1, 4.0, 4.4]))
    assert (status, "4 to 4.4" in out, "--units direction=rad" in err) == (2, True, True)
