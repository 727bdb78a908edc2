"""Apache Parquet."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from qstream.decode.mapping.header import Log
from qstream.decode.options import Options
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.table import BLOCK_BYTES, Block, Table


class Parquet(Table):
    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        with file.open() as stream:
            source = pyarrow.parquet.ParquetFile(stream)
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            # Runs of one value take no room until they are read.
            file.require_within_limit(sum(max(g.total_byte_size, 8 * g.num_rows) for g in groups))
            self.columns = [
                Heading(each.name) for each in source.schema_arrow if _is_flat(each.type)
            ]
        if not self.columns:
            raise ValueError("it has no columns of numbers, text or times")

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        names = [self.columns[at].name for at in wanted]
        rows = max(1024, BLOCK_BYTES // (8 * len(names)))
        with self.file.open() as stream:
            source = pyarrow.parquet.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False)
            for batch in source.iter_batches(rows, columns=names, use_threads=False):
                batch.validate(full=True)
                if len(batch):
                    cells = (batch.column(batch.schema.names.index(name)) for name in names)
                    yield Block(dict(zip(wanted, map(_decoded, cells), strict=True)))


def _is_flat(kind: pa.DataType) -> bool:
    tests = ("integer", "floating", "decimal", "boolean", "temporal", "string", "large_string")
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return any(getattr(pa.types, f"is_{test}")(kind) for test in tests)


def _decoded(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return cells.dictionary_decode()
    if pa.types.is_duration(cells.type):
        return pc.divide(
            cells.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.float64(), safe=False), 1e9
        )
    return cells
