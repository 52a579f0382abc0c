"""Which files no kept version and no running save can need."""

import functools
import re

from snapshot._storage.backend import TEMP_SUFFIX
from snapshot._table.catalog import Catalog
from snapshot._table.heartbeat import Pulses
from snapshot._table.manifest import STAGED, base_of
from snapshot._table.records import CHUNK_FILE
from snapshot._table.retention import Retention

INCOMING = "incoming"  # has a snapshot of the given rows, and a heartbeat, for each upsert that runs

_TEMP = re.compile(rf"\.[0-9a-f]{{12}}{re.escape(TEMP_SUFFIX)}\Z")
_OF_A_SAVE = re.compile(r"(?:streams|splits)/([0-9a-f]{12}|r[0-9a-f]{11})[-/]")
_OF_A_STAGING = re.compile(rf"(?:plans/|manifest/[0-9a-f]{{16}}{STAGED})(r[0-9a-f]{{11,}})(/.*)?\.json\Z")
_OF_IDS = re.compile(r"manifest/[0-9a-f]{16}/ids/(r[0-9a-f]+)\.json\Z")
_OF_OBSERVATIONS = re.compile(r"observations/([0-9a-f]{12})/[0-9a-f]{16}\.json\Z")
_OF_AN_UPSERT = re.compile(rf"{INCOMING}/([0-9a-f]{{16}})[/.]")


def leftovers(catalog: Catalog, retention: Retention | None = None) -> list[str]:
    """With a `retention`, the chunks that only its pruned versions have are among them."""
    # The manifest is read last: it then knows each save whose files are listed, and a version newer than any pruned.
    files = catalog.manifest.store.walk()
    catalog.poll(thorough=True)
    head = catalog.manifest.head
    needed = catalog.files_of_any(catalog.longest((retention or Retention()).is_pruned))
    id_files = {name for each in catalog.heads.values() for name in each.id_files}
    kept = [each for each in catalog.finished().values() if not (retention and retention.is_pruned(each))]
    observed = {each.save.observations for each in (head, *kept)}
    ended = {event.save for event in catalog.events} - ({head.save.id} if head.state != "finished" else set())

    def has_ended(save: str) -> bool:
        base = base_of(save)
        return save in ended if base is None else base < head.first_chunk

    @functools.cache
    def is_running(upsert: str) -> bool:
        pulses = Pulses(catalog.manifest.store, INCOMING)
        return (pulse := pulses.read(upsert)) is not None and pulses.seems_alive(pulse)

    def is_leftover(name: str) -> bool:
        if owner := _OF_AN_UPSERT.match(name):
            return not is_running(owner[1])
        final = _TEMP.sub("", name)
        if owner := _OF_A_SAVE.match(name):
            ours = CHUNK_FILE.match(final) or (name.startswith("splits/") and final.endswith(".json"))
            return bool(ours) and has_ended(owner[1]) and name not in needed
        if owner := _OF_A_STAGING.match(final):
            return has_ended(owner[1])
        if owner := _OF_OBSERVATIONS.match(final):
            return has_ended(owner[1]) and owner[1] not in observed
        if owner := _OF_IDS.match(final):
            return has_ended(owner[1]) and (owner[1] not in id_files or final != name)
        ours = final.startswith(("manifest/", "plans/")) or final == "snapshot.json"
        return ours and final != name and head.state == "finished"

    return sorted(filter(is_leftover, files))
