"""Everything that decides what a function compiles to: its code, and all that it reads from outside."""

from __future__ import annotations

import builtins
import dataclasses
import dis
import enum
import functools
import hashlib
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from numba_tc._isa.dtypes import DType
from numba_tc._python import nested_code

# What these define follows from their versions, which the disk cache adds to its keys.
_VERSIONED = frozenset({"llvmlite", "ml_dtypes", "numba", "numba_tc", "numpy", *sys.stdlib_module_names})
_PLAIN = (bool, int, float, complex, str, bytes, range, type(None), type(...))
_GENERATED = frozenset(
    "__init__ __new__ __repr__ __eq__ __hash__ __setattr__ __delattr__ __getnewargs__ __getstate__ "  # noqa: SIM905
    "__setstate__ __replace__ _make _replace _asdict".split()
)
_BOOKKEEPING = ("_abc_impl", "__annotate_func__")
"""What Python keeps in a class for itself."""
_REGISTRIES = ("numba.cuda.typing.templates", "numba.core.typing.templates")
_MISSING = object()


class Fingerprint:
    """A snapshot of a function, or of any constant, followed through everything that it refers to.

    Attributes:
        key: Equal for two snapshots if and only if the code and the values are.
        digest: The same as text, valid in any process. None if something could only be told by its identity.
    """

    def __init__(self, item: Any, *, locations: bool = False) -> None:
        """With `locations`, files and line numbers count too."""
        walk = _Walk(locations)
        description = walk.describe(item), walk.describe_namespaces()
        self.key: Hashable = hashlib.sha256(repr(description).encode()).hexdigest()
        self.digest = None if walk.unknown else str(self.key)
        if walk.unknown:
            self.key = self.key, *map(_Identity, walk.unknown)
        self._item, self._names, self._cells, self._checks = item, walk.names, walk.cells, walk.checks
        self._own: list[Any] | None = None
        if isinstance(item, FunctionType):  # A lambda in a loop has new cells each time, but the same code.
            self._own, self._code = _own_values(item), item.__code__
            own_cells = {id(cell) for cell in item.__closure__ or ()}
            self._cells = [(cell, value) for cell, value in walk.cells if id(cell) not in own_cells]

    def matches(self, item: Any) -> bool:
        """A quick test that a snapshot of `item` would have this key. It may say no where it would."""
        if self._own is None:
            if item is not self._item:
                return False
        elif (
            type(item) is not FunctionType
            or item.__code__ is not self._code
            or item.__globals__ is not self._item.__globals__
            or ((self._own or item.__defaults__) and not _all_same(_own_values(item), self._own))
        ):
            return False
        for namespace, name, value in self._names:
            if namespace.get(name, _MISSING) is not value:
                return False
        for cell, value in self._cells:
            if _contents(cell) is not value:
                return False
        return not self._checks or all(check() for check in self._checks)


class _Identity:
    def __init__(self, item: Any) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item

    def __hash__(self) -> int:
        return id(self.item)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _own_values(function: FunctionType) -> list[Any]:
    defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
    return [*map(_contents, function.__closure__ or ()), *defaults]


def _all_same(these: list[Any], those: list[Any]) -> bool:
    # Zeros are left to the slow path, because 0.0 == -0.0.
    return len(these) == len(those) and all(
        this is that or (type(this) is type(that) and type(this) in (int, float) and this == that != 0)
        for this, that in zip(these, those)
    )


def _is_versioned(module: str | None) -> bool:
    """A user's own `types.py` or `code.py` does not pass for the standard library's."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:
        location = getattr(sys.modules.get(package), "__file__", None)
        return package != "__main__" and (location is None or location.startswith(sys.base_prefix))
    return package in _VERSIONED


def _public_name(item: Any) -> str | None:
    """The name by which a versioned package offers the very object, if it does."""
    module = "numpy" if isinstance(item, np.ufunc) else getattr(item, "__module__", None)
    name = getattr(item, "__qualname__", None) or getattr(item, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and _is_versioned(module)):
        return None
    found = functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
    )
    return f"{module}.{name}" if item is found or item is getattr(found, "__wrapped__", None) else None


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> list[str]:
    instructions = (instruction for inner in nested_code(code) for instruction in dis.get_instructions(inner))
    return sorted({each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def _user_overloads() -> Iterator[tuple[Any, Any]]:
    """What users have taught Numba: pairs of a function or an attribute's name, and its implementation."""
    for module in filter(None, map(sys.modules.get, _REGISTRIES)):
        registry = module.builtin_registry
        for template in (*registry.functions, *registry.attributes):
            implementation = getattr(template, "_overload_func", template)
            # `register_jitable` wraps the function itself, which is followed anyway.
            if not _is_versioned(implementation.__module__):
                yield getattr(template, "_attr", getattr(template, "key", None)), implementation


class _Walk:
    """Describes objects as nested tuples of plain values, and notes what could change later."""

    def __init__(self, locations: bool) -> None:
        self._locations = locations
        self._seen: dict[int, tuple[int, Any]] = {}
        self._attributes: set[str] = set()
        self._modules: list[ModuleType] = []
        self.unknown: list[Any] = []
        self.names: list[tuple[Mapping[str, Any], str, Any]] = []
        self.cells: list[tuple[CellType, Any]] = []
        self.checks: list[Callable[[], bool]] = []

    def describe(self, item: Any) -> Any:
        if type(item) in _PLAIN or item is _MISSING:
            return "missing" if item is _MISSING else repr(item)
        if isinstance(item, np.dtype):
            return "dtype", repr(item)
        if isinstance(item, DType):
            return "DType", item.name
        if isinstance(item, np.generic):
            return repr(item.dtype), item.tobytes()
        if isinstance(item, tuple):
            return self.describe(type(item)), *map(self.describe, item)
        if isinstance(item, slice):
            return "slice", *map(self.describe, (item.start, item.stop, item.step))
        if isinstance(item, frozenset):
            return "frozenset", *map(self.describe, sorted(item, key=repr))
        if isinstance(item, CodeType):
            return self._code(item)
        if isinstance(item, enum.Enum):
            return self.describe(type(item)), item.name, self.describe(item.value)
        if dataclasses.is_dataclass(item) and not isinstance(item, type) and item.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            fields = [
                (field.name, self.describe(getattr(item, field.name))) for field in dataclasses.fields(item)
            ]
            return self.describe(type(item)), *fields
        if id(item) in self._seen:
            return "again", self._seen[id(item)][0]
        self._seen[id(item)] = len(self._seen), item
        return _public_name(item) or self._describe_object(item)

    def _describe_object(self, item: Any) -> Any:
        if isinstance(item, FunctionType):
            return self._function(item)
        if isinstance(item, ModuleType):
            if _is_versioned(item.__name__):
                return item.__name__
            self._modules.append(item)
            return "module"
        if isinstance(item, type):
            return self._class(item)
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            contents = item.shape, item.dtype, item.tobytes()
            self.checks.append(lambda: (item.shape, item.dtype, item.tobytes()) == contents)
            return item.shape, item.strides, repr(item.dtype), hashlib.sha256(contents[2]).hexdigest()
        if isinstance(item, list | dict):
            return self._container(item)
        if parts := _parts(item):
            return type(item).__name__, self.describe(parts)
        module = type(item).__module__
        if module.startswith("numba.") and ".types" in module:
            return "Numba type", type(item).__name__, item.name
        if isinstance(item, SimpleNamespace) or module.startswith("numba_tc.") or _is_plain_object(item):
            return self.describe(type(item)), self._container(vars(item))
        self.unknown.append(item)
        return "unknown"

    def _container(self, container: list[Any] | dict[Any, Any]) -> Any:
        def contents() -> list[Any]:
            return [*container, *container.values()] if isinstance(container, dict) else list(container)

        snapshot = contents()
        self.checks.append(
            lambda: len(now := contents()) == len(snapshot) and all(map(operator.is_, now, snapshot))
        )
        return type(container).__name__, *map(self.describe, snapshot)

    def _code(self, code: CodeType) -> Any:
        self._attributes.update(code.co_names)
        place = (code.co_filename, code.co_firstlineno, code.co_linetable) if self._locations else ()
        signature = code.co_argcount, code.co_kwonlyargcount, code.co_flags & 0x0C, code.co_varnames
        constants = self.describe(code.co_consts)
        return (
            code.co_code,
            code.co_exceptiontable,
            code.co_names,
            code.co_freevars,
            signature,
            constants,
            place,
        )

    def _look_up(self, namespace: Mapping[str, Any], name: str) -> Any:
        value = namespace.get(name, _MISSING)
        self.names.append((namespace, name, value))
        return name, self.describe(getattr(builtins, name, _MISSING) if value is _MISSING else value)

    def _function(self, function: FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        self.cells += [(cell, _contents(cell)) for cell in function.__closure__ or ()]
        module = namespace.get("__name__", "")
        is_pinned = _is_versioned(module) and getattr(sys.modules.get(module), "__dict__", None) is namespace
        read = module if is_pinned else [self._look_up(namespace, name) for name in _global_names(code)]
        return self._code(code), read, *map(self.describe, _own_values(function))

    def _class(self, kind: type) -> Any:
        if kind.__module__ == "builtins":
            return kind.__name__
        if issubclass(kind, enum.Enum):
            return kind.__name__, [(member.name, self.describe(member.value)) for member in kind]
        members, fields = vars(kind), getattr(kind, "_fields", ())
        is_generated = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
        names = [
            name
            for name, member in members.items()
            if not (is_generated and name in _GENERATED)
            and name not in (*fields, *_BOOKKEEPING, *getattr(kind, "__slots__", ()))
            and (callable(member) or not name.startswith("__"))
        ]
        return (
            kind.__name__,
            self.describe(kind.__bases__),
            [self._look_up(members, name) for name in sorted(names)],
        )

    def describe_namespaces(self) -> list[Any]:
        """The attributes of users' modules, and the overloads, that any of the code could reach by name."""
        described: list[Any] = []
        done, overloads = set(), list(_user_overloads())
        while True:
            count = len(described)
            for index, module in enumerate(list(self._modules)):
                if "__getattr__" in vars(module) and not self._attributes.isdisjoint(
                    set(dir(module)) - set(vars(module))
                ):
                    self.unknown.append(module)
                for name in sorted(self._attributes.intersection(vars(module))):
                    if (index, name) not in done:
                        done.add((index, name))
                        described.append((index, self._look_up(vars(module), name)))
            for subject, implementation in overloads:
                name = subject if isinstance(subject, str) else getattr(subject, "__name__", "")
                is_operator = getattr(subject, "__module__", None) == "_operator"
                reached = id(subject) in self._seen or name in self._attributes or is_operator
                if reached and id(implementation) not in self._seen:
                    described.append(self.describe(implementation))
                    if isinstance(implementation, type):  # Its lowering is code that we cannot find.
                        self.unknown.append(implementation)
            if len(described) == count:
                return described


def _parts(item: Any) -> tuple[Any, ...] | None:
    """What a wrapper around functions consists of."""
    if isinstance(item, MethodType):
        return item.__func__, item.__self__
    if isinstance(item, functools.partial):
        return item.func, item.args, tuple(item.keywords.items())
    if isinstance(item, property):
        return (item.fget,)
    if isinstance(item, functools.cached_property):
        return (item.func,)
    if isinstance(item, staticmethod | classmethod) or type(item).__module__ == "functools":
        return (item.__wrapped__,) if hasattr(item, "__wrapped__") else None
    if type(item).__module__.startswith("numba"):
        if hasattr(item, "py_func"):  # A kernel or a device function.
            options = getattr(item, "targetoptions", None) or getattr(item, "options", {})
            return item.py_func, tuple(sorted(options.items()))
        if hasattr(item, "body") and hasattr(item, "scope"):  # An operation.
            return item.body, item.scope
    return None


def _is_plain_object(item: Any) -> bool:
    """Whether an object of a user's class keeps all of its state in its `__dict__`."""
    kinds = [kind for kind in type(item).__mro__[:-1] if not kind.__module__.startswith("numba_tc.")]
    return (
        hasattr(item, "__dict__")
        and all(not _is_versioned(kind.__module__) and "__slots__" not in vars(kind) for kind in kinds)
        and type(item).__basicsize__ <= _Identity.__basicsize__
    )
