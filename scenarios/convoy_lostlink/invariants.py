"""The convoy stays together, and reacts to the link as it really is."""

import worldline as wl

from .events import LinkStatus, Manoeuvre


@wl.invariant("convoy.falls_back_only_when_cut_off")
def only_when_cut_off(trace: wl.Trace) -> wl.Pass | wl.Fail:
    last = trace.truth(LinkStatus)[-1]
    for manoeuvre in trace.decisions(Manoeuvre):
        if manoeuvre.body.fall_back == last.body.up:
            state = "up" if last.body.up else "down"
            return wl.Fail(f"{manoeuvre.source} chose wrongly: the link was {state}", [last])
    return wl.Pass()


@wl.invariant("convoy.every_follower_chooses")
def every_follower_chooses(trace: wl.Trace) -> bool:
    return {manoeuvre.source for manoeuvre in trace.decisions(Manoeuvre)} == {"tanker", "tail"}
