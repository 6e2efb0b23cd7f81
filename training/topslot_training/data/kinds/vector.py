"""A fixed number of floats a row."""

from topslot_training.data.kinds import ColumnKind
from topslot_training.data.reading.cells import BatchReader

KIND = ColumnKind(BatchReader.vectors, lambda vectors: vectors)
