"""Small files of each format, written from the formats' descriptions and not by our readers."""

import io
import json
import struct
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
from scipy.io import wavfile

START = datetime(2024, 3, 15, 10, tzinfo=UTC)
T0 = START.timestamp()


def wind(count, seed=0):
    steps = np.random.default_rng(seed).normal(0, 0.3, (count, 3))
    return (np.cumsum(steps, axis=0) % 9 - [2, 4, 5]).round(2)


def stamp(seconds):
    return (START + timedelta(seconds=float(seconds))).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]


def table(seconds, values=None):
    values = wind(len(seconds)) if values is None else values
    rows = (f"{stamp(t)},{u},{v},{w}" for t, (u, v, w) in zip(seconds, values, strict=True))
    return ["time,u,v,w", *rows]


def toa5(rows, extra=()):
    """Each row is a stamp, a record number, and the cells from Ux on."""
    header = [
        ["TOA5", "mast", "CR3000", "1", "Std.32", "CPU:mast.CR3", "1", "fast"],
        ["TIMESTAMP", "RECORD", "Ux", "Uy", "Uz", *extra],
        ["TS", "RN", "m/s", "m/s", "m/s", *[""] * len(extra)],
        ["", "", *["Smp"] * (3 + len(extra))],
    ]
    lines = [",".join(f'"{cell}"' for cell in line) for line in header]
    lines += [",".join([f'"{time}"', *map(str, rest)]) for time, *rest in rows]
    return "".join(line + "\r\n" for line in lines)


def tob1(values, kind="IEEE4", layout="<3f"):
    header = [
        ["TOB1", "mast", "CR3000", "1", "Std.32", "CPU:mast.CR3", "1", "fast"],
        ["SECONDS", "NANOSECONDS", "RECORD", "Ux", "Uy", "Uz"],
        ["SECONDS", "NANOSECONDS", "RN", "m/s", "m/s", "m/s"],
        ["", "", "", "Smp", "Smp", "Smp"],
        ["ULONG"] * 3 + [kind] * 3,
    ]
    since_1990 = int(T0 - datetime(1990, 1, 1, tzinfo=UTC).timestamp())
    text = "".join(",".join(f'"{cell}"' for cell in line) + "\r\n" for line in header)
    return text.encode() + b"".join(
        struct.pack("<3I", since_1990 + at // 10, at % 10 * 10**8, at) + struct.pack(layout, *row)
        for at, row in enumerate(values)
    )


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def licor_table(values, names="Aux 1 - U (m/s)\tAux 2 - V (m/s)\tAux 3 - W (m/s)"):
    lines = [
        "Model:\tLI-7500 Analyzer",
        f"DATAH\tSeconds\tNanoseconds\tSequence Number\tDiagnostic Value\t{names}\tCHK",
    ]
    for at, (u, v, w) in enumerate(values):
        clock = f"{T0 + at // 10:.0f}\t{at % 10 * 10**8}\t{500 + 15 * at}"
        lines.append(f"DATA\t{clock}\t249\t{u}\t{v}\t{w}\t17")
    return "\n".join(lines) + "\n"


def comtrade_cfg(count, kind="ASCII", year=1999, rates=None, date="15/03/2024", tail=None):
    """Three phases at half a volt a step, and one status channel."""
    rates = [f"1000,{count}"] if rates is None else rates
    old = year == 1991
    lines = ["Bay 2,relay" + f",{year}" * (not old), "4,3A,1D"]
    for number, phase in enumerate("ABC", 1):
        lines.append(f"{number},V{phase},{phase},,V,0.5,0,0,-32767,32767" + ",1,1,P" * (not old))
    lines += [
        "1,trip,0" if old else "1,trip,,,0",
        "50",
        str(len(rates)),
        *(rates or [f"0,{count}"]),
    ]
    lines += [f"{date},10:00:00.000000"] * 2 + [kind]
    lines += {1991: [], 1999: ["1"], 2013: ["1", "0,0", "0,0"]}[year] if tail is None else tail
    return "".join(line + "\r\n" for line in lines).encode()


def comtrade_dat(steps, kind="ASCII", stamps=None, numbers=None):
    stamps = range(0, 1000 * len(steps), 1000) if stamps is None else stamps
    rows = zip(numbers or range(1, len(steps) + 1), stamps, steps, strict=True)
    if kind == "ASCII":
        return "".join(f"{n},{t},{a},{b},{c},0\r\n" for n, t, (a, b, c) in rows).encode()
    letter = {"BINARY": "h", "BINARY32": "i", "FLOAT32": "f"}[kind]
    return b"".join(struct.pack(f"<2I3{letter}H", n, t, *row, 0) for n, t, row in rows)


def cff(cfg, dat, kind):
    size = "" if kind == "ASCII" else f": {len(dat)}"
    between = f"--- file type: INF ---\r\n--- file type: DAT {kind}{size} ---\r\n"
    return b"--- file type: CFG ---\r\n" + cfg + between.encode() + dat


def three_phases(count):
    turns = np.arange(count)[:, None] / 20 - np.arange(3) / 3
    return (2 * np.rint(300 * np.cos(2 * np.pi * turns)).astype(int)).tolist()


def sigmf_meta(datatype="ci16_le", channels=2, captures=({"sample_start": 0},), **more):
    def core(keys):
        return {f"core:{key}": value for key, value in keys.items()}

    whole = {"datatype": datatype, "num_channels": channels, "sample_rate": 1000, **more}
    return json.dumps({"global": core(whole), "captures": list(map(core, captures))})


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def wav(steps, rate=400):
    buffer = io.BytesIO()
    wavfile.write(buffer, rate, np.asarray(steps, np.int16))
    return buffer.getvalue()
