"""One number a row, as it is."""

from topslot_training.data.kinds import ColumnKind
from topslot_training.data.reading.cells import BatchReader

KIND = ColumnKind(BatchReader.number, lambda numbers: numbers)
