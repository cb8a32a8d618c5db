"""Reads the instruction that a frame is about to run, and the values that it will work on.

These are valid only in a trace function, at an "opcode" event. The layout is that of
`_PyInterpreterFrame`, in CPython's internal headers.
"""

from __future__ import annotations

import ctypes
import dis
import functools
import math
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from worldline.machine.native import WORD

_EXTENDED, _CACHE = dis.opmap["EXTENDED_ARG"], dis.opmap["CACHE"]
_HAS_STACK_POINTER = sys.version_info >= (3, 14)  # Before that, a frame holds the stack's depth.
_DATA = object.__basicsize__ // WORD + 1  # In words, from the frame object to its `f_frame`.
_STACK, _LOCALS = 8, 10 if _HAS_STACK_POINTER else 9  # In words, from there.
_BORROWED, _UNBOXED_INT = 1, 2  # From 3.14, the low bits of a reference are tags.
_ENDS_BLOCK = ("JUMP_", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")

_words = (ctypes.c_size_t * (sys.maxsize // WORD)).from_address(0)
_ints = (ctypes.c_int * (sys.maxsize // 4)).from_address(0)
_address = ctypes.c_size_t()
_at_address: Any = ctypes.py_object.from_buffer(_address)


def decode(code: bytes, offset: int) -> tuple[int, int, int]:
    """Give the opcode, the argument and the offset of the instruction at an "opcode" event."""
    if sys.version_info < (3, 12):  # The only event is at the first prefix.
        while code[offset] == _EXTENDED:
            offset += 2
    argument, prefix, shift = code[offset + 1], offset - 2, 8
    while code[prefix] == _EXTENDED:
        argument, prefix, shift = argument | code[prefix + 1] << shift, prefix - 2, shift + 8
    return code[offset], argument, offset


def after(code: bytes, offset: int) -> int:
    """The offset of the next instruction."""
    offset += 2
    while offset < len(code) and code[offset] == _CACHE:
        offset += 2
    return offset


def _objects(first: int, end: int) -> list[Any]:
    found = []
    for reference in _words[first:end]:
        if reference > _BORROWED and not reference & _UNBOXED_INT:
            _address.value = reference & ~_BORROWED
            found.append(_at_address.value)
    return found


def operands(frame: FrameType, count: int) -> list[Any]:
    """The objects in the top `count` places of its stack, topmost last. A place may have none."""
    data = _words[id(frame) // WORD + _DATA] // WORD
    if _HAS_STACK_POINTER:
        top = _words[data + _STACK] // WORD
    elif sys.version_info < (3, 12):
        top = data + _LOCALS + _ints[(data + _STACK) * WORD // 4]
    else:
        top = data + _LOCALS + _heights(frame.f_code)[frame.f_lasti]
    return _objects(top - count, top)


@functools.lru_cache(maxsize=8192)
def _heights(code: CodeType) -> dict[int, int]:
    """The places in use before each instruction. 3.12 and 3.13 do not save that for an event."""
    data, heights = code.co_code, dict[int, int]()
    base = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    handlers = vars(dis)["_parse_exception_table"](code)
    left = [(0, base), *((each.target, base + each.depth + 1 + each.lasti) for each in handlers)]
    while left:
        offset, height = left.pop()
        while offset not in heights:
            heights[offset] = height
            opcode, argument, _ = decode(data, offset)
            name, offset = dis.opname[opcode], after(data, offset)
            if opcode in dis.hasjrel:
                target = offset + 2 * (-argument if "BACKWARD" in name else argument)
                left.append((target, height + dis.stack_effect(opcode, argument, jump=True)))
            if name.startswith(_ENDS_BLOCK):
                break
            is_sent = name == "RETURN_GENERATOR"  # It goes on with the first value sent.
            given = argument if opcode >= dis.HAVE_ARGUMENT else None
            height += 1 if is_sent else dis.stack_effect(opcode, given, jump=False)
    return heights


def cell(frame: FrameType, index: int) -> Any:
    """The cell of one of its variables. `f_locals` would give only the value."""
    place = _words[id(frame) // WORD + _DATA] // WORD + _LOCALS + index
    return _objects(place, place + 1)[0]


def operand_count(name: str, argument: int) -> int:
    """How many places of the stack hold what an instruction examines or changes."""
    if name == "CALL_FUNCTION_EX":
        return 4 if sys.version_info >= (3, 14) else 3 + (argument & 1)
    if name in ("CALL", "CALL_KW"):
        return argument + (2 if name == "CALL" else 3)
    if name == "FORMAT_VALUE":
        return 2 if argument & 4 else 1
    return OPERAND_COUNTS.get(name, 0)


_INDEX = int(sys.version_info >= (3, 15))  # A loop keeps an index beside what it iterates over.
_ONE_OPERAND = """
CONVERT_VALUE DELETE_ATTR DICT_MERGE DICT_UPDATE FORMAT_SIMPLE FORMAT_VALUE GET_ITER GET_LEN
GET_YIELD_FROM_ITER IMPORT_FROM LIST_EXTEND LOAD_ATTR LOAD_METHOD SET_UPDATE STORE_ATTR TO_BOOL
UNARY_NOT UNPACK_EX UNPACK_SEQUENCE
"""
_TWO_OPERANDS = """
BINARY_OP BINARY_SUBSCR COMPARE_OP CONTAINS_OP DELETE_SUBSCR FORMAT_WITH_SPEC IS_OP MATCH_KEYS
STORE_SUBSCR
"""
OPERAND_COUNTS = {
    **dict.fromkeys(_ONE_OPERAND.split(), 1),
    **dict.fromkeys((name for name in dis.opmap if "_IF_" in name), 1),
    **dict.fromkeys(_TWO_OPERANDS.split(), 2),
    **dict.fromkeys(("BINARY_SLICE", "STORE_SLICE", "MATCH_CLASS"), 3),
    "FOR_ITER": 1 + _INDEX,
    "SEND": 2 + _INDEX,
}


# From 3.13, CPython raises OverflowError once tracing has been turned on or off 2**24 times.
# This is half of that. The search, which traces handlers, has the other half.
_MAX_TRACES = 4_000_000 if sys.version_info >= (3, 13) else math.inf
_traces = 0


def can_trace(begins: bool = False) -> bool:
    """Whether this interpreter can still turn tracing on. With `begins`, count that it does."""
    global _traces
    _traces += begins
    return _traces < _MAX_TRACES


def trace_instructions(on_call: Callable[[FrameType, str, Any], Any]) -> None:
    """As `sys.settrace`, for a tracer that sets a frame's `f_trace` and then `f_trace_opcodes`."""
    if sys.version_info[:2] == (3, 12):  # It gives opcode events only after this.
        sys._getframe().f_trace_opcodes = True
    sys.settrace(on_call)
