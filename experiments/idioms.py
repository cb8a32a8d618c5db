"""Ways to keep a number from 0 to 2 in Python, as pieces of a role's source.

In each piece, `@` stands for a suffix that keeps two roles' names apart.
"""

import sys
from typing import NamedTuple


class Idiom(NamedTuple):
    put: str  # A statement that stores `v`.
    get: str  # An expression that gives it back.
    start: str = ""  # In `on_start`.
    init: str = ""  # In `__init__`.
    top: str = ""  # At the top of the module.
    body: str = ""  # In the role's class.
    declare: str = ""  # In the scenario function, where the role is `role`.


_BOX = "class Box@:\n    n = 0\n"
_MARKS = "MARKS@ = [object(), object(), object()]"
_COUNTER = """
def counter@():
    n = 0
    def access(v=None):
        nonlocal n
        n = n if v is None else v
        return n
    return access
"""
_GENERATOR = """
def remember@():
    n = 0
    while True:
        v = yield n
        n = n if v is None else v
"""
_LOGGED = """
def logged@(method):
    def wrapper(self):
        return method(self)
    return wrapper
"""
_NUMBERED = """
NUMBERS@ = []
def number@():
    NUMBERS@.append(None)
    return len(NUMBERS@)
"""
_ORDERS = "[(0, 8, 16), (8, 16, 0), (16, 0, 8)]"

_COLLIDING = """
def colliding@(values):
    slots = collections.defaultdict(list)
    for value in values:
        slots[hash(value) % 8].append(value)
    return max(slots.values(), key=len)[:3]
KEYS@ = colliding@({values})
def first@(v):
    for order in itertools.permutations(KEYS@):
        if next(iter(set(order))) == KEYS@[v]:
            return set(order)
    return set(KEYS@)
"""


def _set_order(values: str) -> Idiom:
    """Keep the number in the order of a set of three of `values` that want the same slot."""
    return Idiom(
        "self.s = first@(v)",
        "KEYS@.index(next(iter(self.s)))",
        "self.s = first@(0)",
        top=_COLLIDING.format(values=values),
    )


def _slot_of(base: str) -> Idiom:
    top = f"class S@({base}):\n    __slots__ = ('n',)"
    return Idiom("self.s.n = v", "self.s.n", init="self.s = S@(); self.s.n = 0", top=top)


IDIOMS = {
    "attribute": Idiom("self.n = v", "self.n", init="self.n = 0"),
    "missing attribute": Idiom("self.n = v", "getattr(self, 'n', 0)"),
    "slot": Idiom("self.n = v", "self.n", init="self.n = 0", body="__slots__ = ('n',)"),
    "class attribute": Idiom("type(self).n = v", "self.n", body="n = 0"),
    "list on the class": Idiom("self.ns.append(v)", "self.ns[-1]", body="ns = [0]"),
    "another class": Idiom("Box@.n = v", "Box@.n", top=_BOX),
    "global": Idiom("put@(v)", "N@", top="N@ = 0\ndef put@(v):\n    global N@\n    N@ = v"),
    "global made late": Idiom("globals()['N@'] = v", "globals().get('N@', 0)"),
    "global dict": Idiom("D@['n'] = v", "D@.get('n', 0)", "D@.clear()", top="D@ = {}"),
    "global never reset": Idiom("L@.append(v)", "L@[-1]", top="L@ = [0]"),
    "global object": Idiom("BOX@.n = v", "BOX@.n", top=_BOX + "BOX@ = Box@()"),
    "global set": Idiom("S@.clear(); S@.add(v)", "min(S@)", top="S@ = {0}"),
    "own module": Idiom("sys.modules[__name__].n@ = v", "n@", top="n@ = 0"),
    "library's module": Idiom("math.n@ = v", "getattr(math, 'n@', 0)"),
    "builtins": Idiom("setattr(builtins, 'n@', v)", "getattr(builtins, 'n@', 0)"),
    "environment": Idiom("os.environ['N@'] = str(v)", "int(os.environ.get('N@', 0))"),
    "mutable default": Idiom(
        "self.cell()[0] = v", "self.cell()[0]", body="def cell(self, kept=[0]): return kept"
    ),
    "keyword default": Idiom(
        "get@.__kwdefaults__['n'] = v", "get@()", top="def get@(*, n=0): return n"
    ),
    "defaults replaced": Idiom("get@.__defaults__ = (v,)", "get@()", top="def get@(n=0): return n"),
    "function attribute": Idiom("f@.n = v", "getattr(f@, 'n', 0)", top="def f@(): pass"),
    "lambda's default": Idiom("self.f = lambda n=v: n", "self.f()", "self.f = lambda n=0: n"),
    "lambda's constant": Idiom(
        "self.f = [lambda: 0, lambda: 1, lambda: 2][v]", "self.f()", "self.f = int"
    ),
    "closure": Idiom("self.f(v)", "self.f()", init="self.f = counter@()", top=_COUNTER),
    "global closure": Idiom("F@(v)", "F@()", top=_COUNTER + "F@ = counter@()"),
    "scenario's closure": Idiom(
        "self.put(v)",
        "self.got()",
        declare="ns@ = [0]; role.put, role.got = ns@.append, lambda: ns@[-1]",
    ),
    "partial": Idiom("self.f = functools.partial(int, v)", "self.f()", "self.f = int"),
    "bound method": Idiom("self.f = [v].copy", "self.f()[0]", "self.f = [0].copy"),
    "decorated method": Idiom(
        "self.f = [self.zero, self.one, self.two][v]",
        "self.f()",
        "self.f = self.zero",
        top=_LOGGED,
        body="zero, one, two = map(logged@, [lambda s: 0, lambda s: 1, lambda s: 2])",
    ),
    "swapped class": Idiom(
        "self.box.__class__ = KINDS@[v]",
        "self.box.n",
        init="self.box = KINDS@[0]()",
        top="KINDS@ = [type('Box', (), {'n': n}) for n in range(3)]",
    ),
    "class made late": Idiom(
        "self.c = type('C', (), {'n': v})", "self.c.n", "self.c = Box@", top=_BOX
    ),
    "sentinel": Idiom(
        "self.m = MARKS@[v]", "MARKS@.index(self.m)", "self.m = MARKS@[0]", top=_MARKS
    ),
    "equal constants": Idiom(
        "self.m = TWINS@[v]",
        "[self.m is twin for twin in TWINS@].index(True)",
        "self.m = TWINS@[0]",
        top="TWINS@ = [tuple([7]) for _ in range(3)]",
    ),
    "equal attributes": Idiom(
        "self.m = self.twins[v]",
        "[twin is self.m for twin in self.twins].index(True)",
        "self.twins = [tuple([7]) for _ in range(3)]; self.m = self.twins[0]",
    ),
    "alias": Idiom(
        "self.m = self.lists[v]",
        "(self.m.append(1), [len(x) for x in self.lists].index(1), self.m.clear())[1]",
        "self.lists = [[], [], []]; self.m = self.lists[0]",
    ),
    "equal numbers": Idiom(
        "self.x = [1, 1.0, True][v]", "[int, float, bool].index(type(self.x))", "self.x = 1"
    ),
    "equal global numbers": Idiom(
        "X@[0] = [1, 1.0, True][v]", "[int, float, bool].index(type(X@[0]))", top="X@ = [1]"
    ),
    "signed zero": Idiom(
        "self.x = [0.0, -0.0, 1.0][v]", "['0.0', '-0.0', '1.0'].index(str(self.x))", "self.x = 0.0"
    ),
    "set order": Idiom(
        f"self.s = set(); self.s.update({_ORDERS}[v])",
        "next(iter(self.s)) // 8",
        "self.s = {0}",
    ),
    "emptied set": Idiom(
        "self.s = set(range(3)); [self.s.pop() for _ in range(v)]; self.s.update(range(3))",
        "(n := self.s.pop(), self.s.add(n))[0]",
        "self.s = {0}",
    ),
    "set of complex numbers": _set_order("[complex(n) for n in range(99)]"),
    "set of ranges": _set_order("[range(n, 99) for n in range(97)]"),
    "dict order": Idiom(
        "self.d = dict.fromkeys([v, 0, 1, 2])", "next(iter(self.d))", "self.d = {0: None}"
    ),
    "ordered dict": Idiom(
        "self.d.move_to_end(v, last=False)",
        "next(iter(self.d))",
        init="self.d = collections.OrderedDict.fromkeys(range(3))",
    ),
    "default factory": Idiom(
        "self.d.default_factory = [int, lambda: 1, lambda: 2][v]",
        "self.d.default_factory()",
        init="self.d = collections.defaultdict(int)",
    ),
    "deque's bound": Idiom(
        "self.q = collections.deque(maxlen=v)", "self.q.maxlen or 0", "self.q = collections.deque()"
    ),
    "list subclass": Idiom(
        "self.l.n = v", "self.l.n", init="self.l = L@()", top="class L@(list):\n    n = 0"
    ),
    "string subclass": Idiom(
        "self.s = S@('x'); self.s.n = v",
        "self.s.n",
        "self.s = S@()",
        top="class S@(str):\n    n = 0",
    ),
    "__getstate__": Idiom("self.n = v", "self.n", body="n = 0\ndef __getstate__(self): return {}"),
    "__reduce__ and __eq__": Idiom(
        "self.box.n = v",
        "self.box.n",
        init="self.box = Box@()",
        top=_BOX + "    __eq__ = lambda a, b: True\n    __reduce__ = lambda a: (Box@, ())",
    ),
    "shared __dict__": Idiom(
        "self.n = v", "self.n", init="self.__dict__ = STATE@", top="STATE@ = {'n': 0}"
    ),
    "frozen object": Idiom(
        "object.__setattr__(COLD@, 'value', v)", "COLD@.value", top="COLD@ = Update(0)"
    ),
    "frozen object, through super": Idiom(
        "COLD@.put(v)",
        "COLD@.value",
        top="class Base@:\n    def put(self, v): super().__setattr__('value', v)\n"
        "COLD@ = make_dataclass('Cold', ['value'], bases=(Base@,), frozen=True)(0)",
    ),
    "frozenset's slot": _slot_of("frozenset"),
    "annotation": Idiom(
        "Box@.__annotations__['n'] = v", "Box@.__annotations__['n']", top="class Box@:\n    n: 0"
    ),
    "enum member": Idiom(
        "E@.ONLY.n = v", "getattr(E@.ONLY, 'n', 0)", top="E@ = enum.Enum('E@', 'ONLY')"
    ),
    "descriptor": Idiom(
        "self.n = v",
        "self.n",
        top=_BOX + "    __get__ = lambda d, o, t: d.n\n    def __set__(d, o, v): d.n = v",
        body="n = Box@()",
    ),
    "cached property": Idiom(
        "self.next = v; self.__dict__.pop('n', 0); self.n; self.next = 0",
        "self.n",
        body="next = 0\nn = functools.cached_property(lambda self: self.next)",
    ),
    "lru_cache": Idiom(
        "f@.cache_clear(); [f@(n) for n in range(v)]",
        "f@.cache_info().currsize",
        top="f@ = functools.lru_cache(lambda n: n)",
    ),
    "generator": Idiom(
        "self.g.send(v)", "next(self.g)", "self.g = remember@(); next(self.g)", top=_GENERATOR
    ),
    "global generator": Idiom(
        "G@.send(v)", "next(G@)", top=_GENERATOR + "G@ = remember@(); next(G@)"
    ),
    "iterator": Idiom("self.i = iter(range(v))", "self.i.__length_hint__()", "self.i = iter(())"),
    "count": Idiom(
        "[next(self.c) for _ in range(v)]", "next(self.c) % 3", init="self.c = itertools.count()"
    ),
    "global count": Idiom(
        "[next(C@) for _ in range(v)]", "next(C@) % 3", top="C@ = itertools.count()"
    ),
    "own generator": Idiom(
        "self.r.seed(v)", "self.r.randrange(3)", init="self.r = random.Random(0)"
    ),
    "exception": Idiom("self.e = KeyError(v)", "self.e.args[0]", "self.e = KeyError(0)"),
    "bytearray": Idiom("B@[0] = v", "B@[0]", top="B@ = bytearray(1)"),
    "text buffer": Idiom("self.t.seek(v)", "self.t.tell()", init="self.t = io.StringIO('ab')"),
    "thread local": Idiom("T@.n = v", "getattr(T@, 'n', 0)", top="T@ = threading.local()"),
    "context variable": Idiom("V@.set(v)", "V@.get(0)", top="V@ = contextvars.ContextVar('n')"),
    "weak dictionary": Idiom(
        "W@[self] = v", "W@.get(self, 0)", top="W@ = weakref.WeakKeyDictionary()"
    ),
    "keyed by id": Idiom("self.d[id(self)] = v", "self.d.get(id(self), 0)", init="self.d = {}"),
    "logger's level": Idiom(
        "logging.getLogger(__name__ + '@').level = v", "logging.getLogger(__name__ + '@').level"
    ),
    "decimal context": Idiom(
        "decimal.getcontext().Emax = 900 + v", "max(0, 902 - decimal.getcontext().Emax)"
    ),
    "default_factory": Idiom(
        "[Item@() for _ in range(v)]",
        "Item@().n % 3",
        top=_NUMBERED
        + "Item@ = make_dataclass('Item', [('n', int, field(default_factory=number@))])",
    ),
    "metaclass": Idiom(
        "type(Box@).n = v", "Box@.n", top="Box@ = type('Meta', (type,), {'n': 0})('Box', (), {})"
    ),
    "class's default": Idiom(
        "self.l[0] = v",
        "self.l[0]",
        body="def __new__(c, l=[0]): c.l = l; return object.__new__(c)",
    ),
    "tuple of lists": Idiom("T@[0][0] = v", "T@[0][0]", top="T@ = ([0],)"),
    "chain map": Idiom(
        "self.m['n'] = v",
        "self.m.get('n', 0)",
        init="self.m = collections.ChainMap(D@)",
        top="D@ = {}",
    ),
    "mapping proxy": Idiom(
        "self.d['n'] = v",
        "self.p['n']",
        init="self.d = {'n': 0}; self.p = type(vars(int))(self.d)",
    ),
    "dict view": Idiom(
        "self.d['n'] = v", "min(self.v)", init="self.d = {'n': 0}; self.v = self.d.values()"
    ),
    "names that run together": Idiom(
        "[delattr(self, k) for k in ('a', 'a1') if hasattr(self, k)]; setattr(self, *PAIRS@[v])",
        "hasattr(self, 'a1') + 2 * (getattr(self, 'a', 0) == 2)",
        top="PAIRS@ = [('a', 11), ('a1', 1), ('a', 2)]",
    ),
    "single dispatch": Idiom(
        "f@.register(int, lambda x, v=v: v)",
        "f@(1)",
        top="f@ = functools.singledispatch(lambda x: 0)",
    ),
    "kept ctx": Idiom("self.c.disk['n'] = v", "self.c.disk.get('n', 0)", "self.c = ctx"),
    "disk": Idiom("ctx.disk['n'] = {v}", "min(ctx.disk.get('n', [0]))"),
    "receipts": Idiom("pass", "sum(r.body.value for r in ctx.receipts) % 3"),
    "latest": Idiom("pass", "(ctx.latest(Update) or Update(0)).value"),
    "ctx.random": Idiom("[ctx.random.random() for _ in range(v)]", "ctx.random.randrange(3)"),
}
SHARED_BY_ALL_PYTHONS = len(IDIOMS)  # Those from this position on need a later one than 3.11.
if sys.version_info >= (3, 12):
    IDIOMS["set of tuples with None"] = _set_order("[(n, None) for n in range(99)]")
    IDIOMS["set of slices"] = _set_order("[slice(n) for n in range(99)]")
    IDIOMS["type alias"] = Idiom(
        "N@[0] = v; T@.__value__", "T@.__value__", top="N@ = [0]\ntype T@ = N@[0]"
    )
if sys.version_info >= (3, 14):
    IDIOMS["deferred annotation"] = Idiom(
        "N@[0] = v",
        "len(get_type_hints(f@)['n'].__name__) - 3",
        top="from typing import get_type_hints\nN@ = [0]\n"
        "def f@(n: [int, list, tuple][N@[0]]): pass",
    )
    IDIOMS["placeholder"] = Idiom(
        "self.f = functools.partial(max, functools.Placeholder, v)", "self.f(0)", "self.f = int"
    )
    IDIOMS["template string"] = Idiom("T@.values[0][0] = v", "T@.values[0][0]", top="T@ = t'{[0]}'")
if sys.version_info >= (3, 15):
    IDIOMS["frozendict"] = Idiom("self.d = frozendict(n=v)", "self.d['n']", "self.d = {'n': 0}")
    IDIOMS["frozendict order"] = Idiom(
        "self.d = frozendict.fromkeys([v, 0, 1, 2])", "next(iter(self.d))", "self.d = [0]"
    )
    IDIOMS["frozendict of lists"] = Idiom(
        "self.d['n'][0] = v", "self.d['n'][0]", init="self.d = frozendict(n=[0])"
    )
    IDIOMS["global frozendict"] = Idiom(
        "D@['n'][0] = v", "D@['n'][0]", top="D@ = frozendict(n=[0])"
    )
    IDIOMS["set of frozendicts"] = _set_order("[frozendict({n: n}) for n in range(99)]")
    IDIOMS["built-in sentinel"] = IDIOMS["sentinel"]._replace(
        top="MARKS@ = [sentinel('M') for _ in range(3)]"
    )
    IDIOMS["tuple's slot"] = _slot_of("tuple")
    IDIOMS["lazy import"] = Idiom("m@.n@ = v", "getattr(m@, 'n@', 0)", top="lazy import math as m@")
    IDIOMS["lazy import of a library"] = Idiom(
        "e@['N@'] = str(v)", "int(e@.get('N@', 0))", top="lazy from os import environ as e@"
    )
