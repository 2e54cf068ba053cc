"""What the checks share: the dataset, the faults found so far, and counters for every embedding row."""

from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks.lookups import Lookups
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.shards.samples import ShardSamples
from hotset.pipeline.vocab.stored import Vocabulary
from hotset.schemas.errors import DatasetError, StoreError
from hotset.schemas.manifest import Manifest

Result = TypeVar("Result")


class Audit:
    """`stated` and `recounted` hold each table's counts. They may exceed memory, so they map the file `counters`."""

    def __init__(self, runner: Runner, dataset: str, manifest: Manifest, counters: IO[bytes]) -> None:
        self.runner = runner
        self.dataset = dataset
        self.manifest = manifest
        self.samples = ShardSamples(dataset, manifest)
        self.vocabulary = Vocabulary.of(manifest, dataset)
        self.faults: list[str] = []
        sizes = [table.num_embeddings for table in manifest.tables]
        mapped = np.asarray(np.memmap(counters, np.int64, "w+", shape=(2, sum(sizes))))
        self.stated, self.recounted = (np.split(half, np.cumsum(sizes)[:-1]) for half in mapped)

    def as_entries(self, columns: Iterable[Lookups]) -> tuple[list[list[Lookups]], list[NDArray[np.int64]]]:
        """Columns of ids as a chunk has them, with their counts: each is a band, and each lookup one of its entries."""
        bands = []
        counts = []
        for own in columns:
            bands.append([Lookups(own.table, np.arange(len(own.codes), dtype=np.uint32), own.owners)])
            counts.append(self.stated[own.table][own.codes])
        return bands, counts

    def attempt(self, check: Callable[..., Result], *arguments: Any) -> Result | None:
        """Call something that gives up at its first fault."""
        try:
            return check(*arguments)
        except DatasetError as error:
            if isinstance(error.__cause__, StoreError):
                raise  # an outage is no fault of the dataset's
            self.faults.append(str(error))
            return None

    def expect(self, holds: Any, path: str, fault: str) -> bool:
        if not holds:
            self.faults.append(f"{self.dataset}/{path}: {fault}.")
        return bool(holds)
