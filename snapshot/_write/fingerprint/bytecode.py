"""What a function's code does, and how it uses the names in it."""

import bisect
import collections
import dis
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

# These depend on how the source is laid out, or on what else was compiled with it.
_IDLE = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL", "RESUME", "PRECALL", "NOT_TAKEN"})
_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})
_OF_VARIABLES = frozenset({*dis.haslocal, *dis.hasfree})
_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME")
_OF_CELLS = ("MAKE_CELL", "LOAD_CLOSURE")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_ITERATES = ("GET_ITER", "DICT_UPDATE", "DICT_MERGE", "LIST_EXTEND", "UNPACK_SEQUENCE", "FORMAT_VALUE")
_ITERATING_METHODS = ("items", "keys", "values", "copy", "most_common")
_ITERATING_CALLS = ("list", "tuple", "dict", "enumerate", "zip", "iter", "reversed", "str", "join", "dumps")
_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE

Step = tuple[str, Any]


@dataclass
class Use:
    """What is done with a variable."""

    attributes: set[str] = field(default_factory=set)
    keys: set[str | int] = field(default_factory=set)
    whole: bool = False  # it is used in some other way too
    assigned: bool = False


@dataclass
class Reading:
    """Of a function and of those within it."""

    globals: dict[str, Use] = field(default_factory=lambda: collections.defaultdict(Use))
    variables: dict[str, Use] = field(default_factory=lambda: collections.defaultdict(Use))
    iterated: set[str] = field(default_factory=set)  # variables and attributes whose order matters
    passed_on: set[str] = field(default_factory=set)  # those that it does more with than look things up in
    filled_later: set[str] = field(default_factory=set)  # attributes that it tests and then sets
    names: set[str] = field(default_factory=set)  # of all the attributes that it reads
    imports: set[tuple[str, int, tuple[str, ...]]] = field(default_factory=set)  # name, level, and what from it

    def add_attributes(self, other: "Reading") -> None:
        """What other code does with attributes, which unlike variables are shared by name."""
        self.iterated |= other.iterated
        self.passed_on |= other.passed_on & other.names  # not the argument in `self.table = table`
        self.names |= other.names


def listing(code: CodeType) -> list[Any]:
    """The code without its name, file, line numbers and docstring. Code within it is left as it is."""
    kept = [step for step in dis.get_instructions(code) if step.opname not in _IDLE]
    number = functools.partial(bisect.bisect_left, [step.offset for step in kept])

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst:
            return code.co_consts[step.arg or 0]
        if step.opcode in _JUMPS:
            return number(step.argval)
        return step.argval if step.opcode in dis.hasname or step.opcode in _OF_VARIABLES else step.arg

    handlers = [
        (number(entry.start), number(entry.end), number(entry.target))
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    steps = [part for step in kept for part in (_name(step), argument(step))]
    return [parameters, code.co_flags & _KIND, steps, handlers]


def _name(step: dis.Instruction) -> str:
    if step.opname == "LOAD_METHOD":
        return "LOAD_ATTR"
    return "BINARY_SUBSCR" if step.opname == "BINARY_OP" and step.argrepr == "[]" else step.opname


@functools.lru_cache(1024)
def read(code: CodeType) -> Reading:
    reading = Reading()
    for inner in _with_inner(code):
        kept = [step for step in dis.get_instructions(inner) if step.opname not in (*_IDLE, "COPY", "TO_BOOL")]
        steps: list[Step] = [*((_name(step), step.argval) for step in kept), ("", None), ("", None)]
        for index, step in enumerate(kept):
            name, value = steps[index]
            if name in (*_GLOBAL_READS, "STORE_GLOBAL"):
                _note(reading.globals[value], steps, index)
            elif step.opcode in _OF_VARIABLES and name not in _OF_CELLS:
                if isinstance(value, str):
                    _note(reading.variables[value], steps, index)
                for variable in () if isinstance(value, str) else value:  # one step for two variables
                    reading.variables[variable].whole = True
            elif name == "IMPORT_NAME":
                reading.imports.add((value, steps[index - 2][1], steps[index - 1][1] or ()))
            if name.startswith("LOAD_") and name not in _CONSTANTS and _is_iterated(steps, index):
                reading.iterated.add(value)
        reading.filled_later |= _filled_later(steps)
        reading.passed_on |= _passed_on(list(dis.get_instructions(inner)))
        reading.names |= {value for name, value in steps if name == "LOAD_ATTR"}
    return reading


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _note(use: Use, steps: list[Step], index: int) -> None:
    (name, _), (following, value), (then, _) = steps[index : index + 3]
    if name.startswith(("STORE_", "DELETE_")):
        use.assigned = True
    elif following == "LOAD_ATTR":
        use.attributes.add(value)
    elif following in _CONSTANTS and then == "BINARY_SUBSCR" and isinstance(value, str | int):
        use.keys.add(value)
    elif following != "STORE_ATTR":
        use.whole = True


def _is_iterated(steps: list[Step], index: int) -> bool:
    after = index + 1
    while steps[after][0] in _CONSTANTS and steps[after + 1][0] == "BINARY_SUBSCR":
        after += 2
    name, value = steps[after]
    if name == "LOAD_ATTR":
        return value in _ITERATING_METHODS
    while index and steps[index][0] == "LOAD_ATTR":
        index -= 1
    called, what = steps[index - 1]
    is_passed = name.startswith(("CALL", "KW_NAMES")) or what in ("zip", "enumerate")  # unlike in `str(table[key])`
    return name in _ITERATES or (called in (*_GLOBAL_READS, "LOAD_ATTR") and what in _ITERATING_CALLS and is_passed)


def _passed_on(steps: list[dis.Instruction]) -> set[str]:
    return {
        name
        for index, step in enumerate(steps)
        if step.opname.startswith("LOAD_") and step.opname not in (*_CONSTANTS, *_OF_CELLS)
        for name in (step.argval if isinstance(step.argval, tuple) else [step.argval])  # one step may load two
        if not _is_looked_up(steps, index, name)
    }


def _is_looked_up(steps: list[dis.Instruction], index: int, name: str) -> bool:
    """As in `table[key]`, `table.get(key)` or `key in table`."""
    loaded = steps[index].argval
    above = int(isinstance(loaded, tuple) and loaded[-1] != name)  # how many values lie on it, on the stack
    for step in (steps[at] for at in range(index + 1, len(steps)) if steps[at].opname not in ("NOP", "EXTENDED_ARG")):
        if not above and _name(step) in ("LOAD_ATTR", "CONTAINS_OP"):
            return step.opname == "CONTAINS_OP" or step.argval in ("get", "setdefault")
        if above == 1 and _name(step) in ("BINARY_SUBSCR", "STORE_SUBSCR"):
            return True
        if (above := above + dis.stack_effect(step.opcode, step.arg, jump=False)) <= 0:
            break
    return False


def _filled_later(steps: list[Step]) -> set[str]:
    tested, filled = set(), set()
    for index, (name, value) in enumerate(steps[:-2]):
        if name == "LOAD_ATTR" and "JUMP" in steps[index + 1][0] and "_IF_" in steps[index + 1][0]:
            tested.add(value)
        elif name == "LOAD_GLOBAL" and value == "hasattr" and steps[index + 2][0] == "LOAD_CONST":
            tested.add(steps[index + 2][1])
        elif name == "STORE_ATTR" and value in tested:
            filled.add(value)
    return filled
