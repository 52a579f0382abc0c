"""Loader states of earlier releases."""

from msgspec.structs import replace

from snapshot._read.plan.state import parse_state, stored_form


def as_of_today(stored):
    """What a fresh loader that has come as far would store. It would have begun with the newest order."""
    state = parse_state(stored, is_mixed := "stages" in stored)
    scope = replace(state.scope, has_newest_order=True, regroupings=[] if is_mixed else None)
    return stored_form(replace(state, scope=scope), is_mixed)
