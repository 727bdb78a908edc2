"""What each column or key holds, and in what unit: settled once, for files and live sources alike.

`wind` and `voltage` give named columns their roles. A `quantity.Quantity` then turns
the cells of one role into values: a live source's one at a time, and a file's in blocks.

>>> from qstream.decode.roles import wind
>>> from qstream.decode.roles.names import Heading
>>> columns = [Heading("Temp"), Heading("WindDir"), Heading("Wind speed (km/h)")]
>>> cells = ["12.5", "WSW", "18,0"]
>>> {role.name: role.quantity.read(cells[role.column]) for role in wind.assign(columns)}
{'speed': 5.0, 'direction': 247.5}

Nothing here imports a library for tables, so a daemon stays small.
"""
