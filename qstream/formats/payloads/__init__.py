"""Parsers: an instrument's bytes as named columns, whatever brings them. One for each payload."""

# Named by path, so that a process loads only the payloads that it uses.
PAYLOADS = {
    "delimited": "qstream.formats.payloads.delimited:Delimited",
    "nmea": "qstream.formats.payloads.nmea:Nmea",
    "json": "qstream.formats.payloads.document:Document",
    "form": "qstream.formats.payloads.document:Document",
    "raw": "qstream.formats.payloads.raw:Raw",
}
