"""The causal past of an event, against its definition."""

import subprocess
import sys
from random import Random

import worldline as wl
from worldline.causality.graph import EventGraph, StepGraph, direct_causes
from worldline.causality.steps import Steps
from worldline.model.events import Record


def past_by_definition(log, steps, subjects, end):
    events = {end}
    state = set()
    for position in range(end, -1, -1):
        record = log[position]
        if position in events | state and record.cause >= 0:
            events.add(record.cause)
        subject = subjects[position]
        is_output = record.kind in ("send", "decide") and subject is not None
        if position in events and (position in steps or is_output):
            state |= {
                n
                for n in steps
                if n < position
                and log[n].role == record.role
                and (subject is None or subjects[n] in (None, subject))
            }
    return events | state


def test_the_past_of_each_event_of_random_logs():
    for seed in range(200):
        random = Random(seed)
        kinds = random.choices(["receive", "receive", "send", "decide", "set"], k=25)
        log = [
            Record(kind, n, random.choice("abc"), None, None, random.randrange(-1, n), None)
            for n, kind in enumerate(kinds)
        ]
        steps = {n for n, kind in enumerate(kinds) if kind == "receive" and random.random() < 0.8}
        subjects = random.choices([None, 1, 2, 3], k=len(log))
        graph = EventGraph(log, steps, subjects.__getitem__)
        for end in range(len(log)):
            assert graph.past([end]) == past_by_definition(log, steps, subjects, end)
        assert graph.past([]) == set()


def test_distances_reach_every_direct_cause_and_keep_the_nearest():
    run = wl.replay("checkout")._run
    steps = Steps(run.log, run.plan)
    graph, last = StepGraph(steps), steps.of[run.decided[-1]]
    distances = graph.distances([last], 1_000)
    causes = {steps.of[n].position for n in direct_causes(run.log, last.position)}
    assert causes and causes < distances.keys() and distances[last.position] == 0
    assert [*graph.distances([last], 2).values()] == sorted(distances.values())[:2]
    assert graph.distances([], 2) == {}


def test_a_passing_search_imports_neither_networkx_nor_the_sql_parser(tmp_path):
    code = (
        "import sys, worldline as wl\n"
        "assert wl.explore('checkout:fixed', branches=5, out='out').verdict == 'PASS'\n"
        "assert not {'networkx', 'sqlglot'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
