"""Named columns to samples. `mapper.Mapper` settles roles, units and time, for every way in.

A recording gives it a whole block of rows to judge by. `live` gives it the rows heard so far.
"""
