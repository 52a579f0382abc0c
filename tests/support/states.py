"""Loader states of earlier releases."""

from msgspec.structs import replace

from snapshot._read.plan.state import parse_state, stored_form


def as_of_today(stored):
    """What a fresh loader that has come as far would store. A mixture would have begun with even passes."""
    state = parse_state(stored, is_mixed := "stages" in stored)
    return stored_form(replace(state, scope=replace(state.scope, has_even_passes=True)), is_mixed)
