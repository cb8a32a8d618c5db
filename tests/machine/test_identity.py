"""Sets of objects that hash by identity have one order, in every run."""

import subprocess
import sys

import pytest

LOOPS = """
    import concurrent.futures, socket, threading, weakref

    class Peer:
        def __init__(self, number):
            self.number = number
        def __call__(self):
            return self.number

    class Slotted:
        __slots__ = ("number",)
        __init__, __call__ = Peer.__init__, Peer.__call__

    SHARED = [Peer(n) for n in range(20)]

    def main():
        later = type("Later", (Peer,), {})
        kinds = [Peer, Slotted, later, lambda n: lambda: n, lambda n: Peer(n).__call__]
        groups = [SHARED, *([kind(n) for n in range(20)] for kind in kinds)]
        orders = [[each() for each in set(group)] for group in groups]
        orders.append([each() for each in weakref.WeakSet(groups[1])])
        for kind in (concurrent.futures.Future, socket.socket, threading.Event):
            made = [kind() for _ in range(20)]
            orders.append([made.index(each) for each in set(made)])
        wl.context().decide(Orders(repr(orders)))

    @dataclass(frozen=True)
    class Orders:
        text: str
"""
AS_A_PROCESS = """
    @wl.scenario
    def loops(world):
        world.process("p", main)
"""
AS_A_COMMAND = """
    if __name__ == "__main__":
        main()

    @wl.scenario
    def loops(world):
        world.command("p", "python loops.py")
"""


@pytest.mark.parametrize("role", [AS_A_PROCESS, AS_A_COMMAND], ids=["process", "command"])
def test_a_loop_over_a_set_of_objects_is_the_same_in_fresh_processes(cli, write, role):
    result = cli("explore", write("loops.py", LOOPS + role), "--json").json
    assert result["verdict"] == "PASS", result
    assert any("hash by identity" in sentence for sentence in result["assumptions"])


KEEPS_ITS_HASH = """
import weakref
import worldline as wl

class Plain:
    def method(self): ...

class Inherits:
    def __hash__(self):
        return object.__hash__(self)

class Wraps:
    def __init__(self):
        self.part = Plain()
    def __hash__(self):
        return hash(self.part)

def keys():
    return [Plain(), (Plain(),), frozenset([Plain()]), Plain().method, Inherits(), Wraps(), keys]

def main():
    made = keys()
    return made, set(made)

before, weak = keys(), [Plain()]
table, weak_table = dict.fromkeys(before), weakref.WeakSet(weak)
scenario = wl.scenario(lambda world: world.process("p", main) and None)
inside, inner_table = wl.replay(scenario, []).trace.state("p").result
assert all(key in table for key in before) and weak[0] in weak_table
assert all(key in inner_table for key in inside)
"""


def test_an_object_keeps_its_hash_before_during_and_after_a_world(tmp_path):
    (script := tmp_path / "keys.py").write_text(KEEPS_ITS_HASH)
    subprocess.run([sys.executable, script], check=True, cwd=tmp_path)
