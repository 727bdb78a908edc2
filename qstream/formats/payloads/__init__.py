"""What an instrument's bytes mean, whichever carrier brings them. One module per payload."""

# Named by path, so that a process loads only the payloads that it uses.
PAYLOADS = {
    "delimited": "qstream.formats.delimited_payload:Delimited",
    "nmea": "qstream.formats.payloads.nmea:Nmea",
    "json": "qstream.formats.payloads.document:Document",
    "form": "qstream.formats.payloads.document:Document",
    "raw": "qstream.formats.payloads.raw:Raw",
}
