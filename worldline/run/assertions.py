"""Turns `assert` back on in an interpreter that was started with -O or PYTHONOPTIMIZE."""

from __future__ import annotations

import functools
import gc
import linecache
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType

from worldline.model.errors import InputError
from worldline.model.sources import is_engine_file, is_user_file

_Key = tuple[str, int]  # A function's qualified name, and its first line.


def turn_on() -> None:
    """Recompile every loaded function with assertions, and every later import. It is permanent."""
    if not sys.flags.optimize:
        return
    _compile_imports_with_assertions()
    for function in [each for each in gc.get_objects() if type(each) is FunctionType]:
        code = function.__code__
        if not is_engine_file(code.co_filename) and not _is_rewritten_by_pytest(code):
            function.__code__ = _with_assertions(code)


def _is_rewritten_by_pytest(code: CodeType) -> bool:
    """Its assertions are `if` statements, which -O leaves alone."""
    return any(name.startswith("@py") for name in code.co_names)


def _with_assertions(code: CodeType) -> CodeType:
    twins = _compiled(code.co_filename).get((code.co_qualname, code.co_firstlineno), [])
    # Only lambdas and comprehensions share a key, and they cannot hold a statement.
    if len(twins) == 1 and twins[0].co_freevars == code.co_freevars:
        return twins[0]
    return code


@functools.cache
def _compiled(path: str) -> dict[_Key, list[CodeType]]:
    found: dict[_Key, list[CodeType]] = {}
    try:
        module = compile("".join(linecache.getlines(path)), path, "exec", 0, True, optimize=0)
    except (SyntaxError, ValueError):  # Such as a template, whose functions name it as their file.
        return found
    for code in nested_code(module):
        found.setdefault((code.co_qualname, code.co_firstlineno), []).append(code)
    return found


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.cache
def _compile_imports_with_assertions() -> None:
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = loader.get_filename(name)
        if is_engine_file(path):
            return usual(loader, name)
        return compile(loader.get_data(path), path, "exec", 0, True, optimize=0)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def require_source(function: object) -> None:
    """Under -O, refuse code that was typed in or given with -c: it cannot be recompiled."""
    path = getattr(getattr(function, "__code__", None), "co_filename", None)
    if sys.flags.optimize and path and (is_user_file(path) or path == "<string>"):
        if not linecache.getlines(path):
            raise InputError(
                f"-O or PYTHONOPTIMIZE has removed the assertions from {path}, which is not a "
                "file that can be read again. Run Python without it."
            )
