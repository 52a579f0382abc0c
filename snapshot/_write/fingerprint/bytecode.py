"""What a function's code does, and how it uses the names in it."""

import bisect
import collections
import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

# These depend on how the source is laid out, or on what else was compiled with it.
_IDLE = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL", "RESUME", "PRECALL", "NOT_TAKEN"})
_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})
_OF_VARIABLES = frozenset({*dis.haslocal, *dis.hasfree})
_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_OF_CELLS = ("MAKE_CELL", "LOAD_CLOSURE")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE

Step = tuple[str, Any]


@dataclass
class Use:
    """What is done with a variable."""

    chains: set[tuple[str, ...]] = field(default_factory=set)  # of attributes, as in `np.random.rand`
    keys: set[str | int] = field(default_factory=set)
    whole: bool = False  # it is used in some other way too

    @property
    def attributes(self) -> set[str]:
        return {chain[0] for chain in self.chains}


@dataclass
class Usage:
    """Of a function and of those within it. In `names` and `passed_on`, an attribute's name starts with a dot."""

    globals: dict[str, Use] = field(default_factory=lambda: collections.defaultdict(Use))
    variables: dict[str, Use] = field(default_factory=lambda: collections.defaultdict(Use))
    names: set[str] = field(default_factory=set)  # of the globals and attributes that it reads
    passed_on: set[str] = field(default_factory=set)  # whatever it does more with than look things up in
    imports: set[tuple[str, int, tuple[str, ...]]] = field(default_factory=set)  # name, level, and what from it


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
def usage_of(code: CodeType) -> Usage:
    usage = Usage()
    for inner in with_inner(code):
        every = list(dis.get_instructions(inner))
        kept = [step for step in every if step.opname not in (*_IDLE, "COPY", "TO_BOOL")]
        steps: list[Step] = [*((_name(step), step.argval) for step in kept), ("", None), ("", None)]
        for index, step in enumerate(kept):
            name, value = steps[index]
            if name in _GLOBAL_READS:
                _note(usage.globals[value], steps, index)
                usage.names.add(value)
            elif step.opcode in _OF_VARIABLES and name not in _OF_CELLS:
                if isinstance(value, str):
                    _note(usage.variables[value], steps, index)
                for variable in () if isinstance(value, str) else value:  # one step for two variables
                    usage.variables[variable].whole = True
            elif name == "IMPORT_NAME":
                usage.imports.add((value, steps[index - 2][1], steps[index - 1][1] or ()))
            elif name in _ATTRIBUTE_READS:
                usage.names.add(f".{value}")
        usage.passed_on |= _passed_on(every)
    return usage


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def _note(use: Use, steps: list[Step], index: int) -> None:
    (name, _), (following, value), (then, _) = steps[index : index + 3]
    if name.startswith(("STORE_", "DELETE_")):
        return
    if following == "LOAD_ATTR":
        later = (steps[at] for at in range(index + 1, len(steps)))
        use.chains.add(tuple(step[1] for step in itertools.takewhile(lambda step: step[0] == "LOAD_ATTR", later)))
    elif following in _CONSTANTS and then == "BINARY_SUBSCR" and isinstance(value, str | int):
        use.keys.add(value)
    elif following != "STORE_ATTR":
        use.whole = True


def _passed_on(steps: list[dis.Instruction]) -> set[str]:
    return {
        f".{name}" if _name(step) in _ATTRIBUTE_READS else name
        for index, step in enumerate(steps)
        if ("LOAD_" in step.opname or step.opname == "IMPORT_FROM") and step.opname not in (*_CONSTANTS, *_OF_CELLS)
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
