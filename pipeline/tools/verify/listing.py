"""The files that are there, against those that the manifest lists."""

import collections

from hotset.pipeline.shards.samples import windows
from hotset.pipeline.tools.verify.audit import Audit
from hotset.schemas import layout, storage


def check_listing(audit: Audit) -> None:
    manifest = audit.manifest
    found = storage.list_files(audit.dataset)
    listed = collections.Counter(file.path for file in manifest.files)
    for path in found.keys() - listed.keys():
        stray = path.split("/")[0] in (*layout.SPLITS, layout.VOCABULARY, layout.JOINS)
        audit.expect(not stray, path, "a stray file, which the manifest does not list")
    for path in (layout.CARD, layout.COVERAGE_HTML):
        audit.expect(path in found, path, "it is missing")

    places = {
        layout.shard_path(window.split, kind, window.part): (window.split, kind)
        for window in windows(audit.samples)
        for kind in layout.KINDS
    }
    for shard in manifest.shards:
        fits = listed[shard.path] == 1 and places.get(shard.path) == (shard.split, shard.kind)
        audit.expect(fits, shard.path, "the manifest lists it twice, or in a split or kind where it cannot be")
    for name, split in manifest.splits.items():
        samples = sum(shard.rows for shard in manifest.shards_of(name))
        audit.expect(samples == split.samples, name, f"its shards hold {samples:,} samples, not {split.samples:,}")
