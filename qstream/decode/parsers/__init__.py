"""Parsers: an instrument's bytes as named columns, whatever brings them. One for each payload."""

# Named by path, so that a process loads only the payloads that it uses.
PAYLOADS = {
    "delimited": "qstream.decode.parsers.delimited:Delimited",
    "nmea": "qstream.decode.parsers.nmea:Nmea",
    "json": "qstream.decode.parsers.document:Document",
    "form": "qstream.decode.parsers.document:Document",
    "raw": "qstream.decode.parsers.raw:Raw",
}
