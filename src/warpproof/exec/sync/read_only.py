"""`ld.global.nc` is for data that nothing writes during the launch, and ptxas relies on that.

It moves such a load across barriers, so no barrier orders it before another thread's store. For a
load that comes after a store, see `Memory.read`.
"""

from collections import defaultdict

import numpy as np

from warpproof.exec.memory.addressing import Memory
from warpproof.exec.ordering.log import READ, Entry
from warpproof.exec.storage.cells import Cells, overlaps
from warpproof.findings import Finding
from warpproof.ir.instructions import Via


class ReadOnlyLoads:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def start_batch(self) -> None:
        self._loads: dict[Cells, list[tuple[Entry, int, int]]] = defaultdict(list)
        """Each with its lowest and highest position."""

    def see(self, storage: Cells, entry: Entry) -> None:
        is_load = entry.via is Via.READ_ONLY_CACHE
        if not (is_load or (entry.kind != READ and storage in self._loads)):
            return
        low, high = int(entry.starts.min()), int(entry.starts.max()) + entry.size
        if is_load:
            self._loads[storage].append((entry, low, high))
            return
        for load, first, last in self._loads[storage]:
            if first < high and low < last:
                self._require_one_thread(storage, load, entry)

    def _require_one_thread(self, storage: Cells, load: Entry, store: Entry) -> None:
        memory, graph = self.memory, self.memory.graph
        reads, writes = overlaps(load.starts, load.size, store.starts, store.size)
        apart = np.flatnonzero(load.lanes[reads] != store.lanes[writes])
        reads, writes = reads[apart], writes[apart]
        if not len(apart):
            return

        def finding(at: int) -> Finding:
            what = storage.describe(int(storage.offset_of(load.starts[reads[at]])))
            events = (
                memory.batch.event(int(load.lanes[reads[at]]), "reads it by `.nc`", load.location),
                memory.batch.event(int(store.lanes[writes[at]]), "writes", store.location),
            )
            advice = "ptxas may move such a load past a barrier. Use a plain load."
            return Finding("race", f"global memory {what}", events, advice)

        paths = (
            graph.as_value(graph.as_refs(entry.condition, len(entry.lanes))[chosen])
            for entry, chosen in ((load, reads), (store, writes))
        )
        memory.record.fault_if(graph.as_refs(graph.both(*paths), len(apart)), finding)
