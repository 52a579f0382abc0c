"""Which files no version and no running save can need."""

import re

from snapshot._protocol.catalog import Catalog
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.records import CHUNK_FILE
from snapshot._storage.backend import TEMP_SUFFIX

_TEMP = re.compile(rf"\.[0-9a-f]{{12}}{re.escape(TEMP_SUFFIX)}\Z")
_OF_A_SAVE = re.compile(r"(?:streams|splits)/([0-9a-f]{12})[-/]")


def leftovers(manifest: Manifest) -> list[str]:
    # Listing comes first: whatever is listed belongs to a save that the manifest, read afterwards, knows of.
    files = manifest.store.walk()
    manifest.refresh(thorough=True)
    catalog, head = Catalog(manifest), manifest.head
    published = set(catalog.chunks["file"].tolist())
    ended = {event.save for event in catalog.events} - ({head.save.id} if head.state != "finished" else set())

    def is_leftover(name: str) -> bool:
        final = _TEMP.sub("", name)
        if owner := _OF_A_SAVE.match(name):
            ours = CHUNK_FILE.match(final) or (name.startswith("splits/") and final.endswith(".json"))
            return bool(ours) and owner[1] in ended and name.encode() not in published
        ours = final.startswith(("manifest/", "plans/")) or final == "snapshot.json"
        return ours and final != name and head.state == "finished"

    return sorted(filter(is_leftover, files))
