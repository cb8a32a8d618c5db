"""The hosts of commands and servers, and the long-lived processes that they are started from."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Protocol

from worldline.api.commands import Command
from worldline.api.servers import Server
from worldline.api.world import Plan
from worldline.kernel.host import Host
from worldline.run.folders import Folders
from worldline.run.template import Template

Launchers = dict[Hashable, Any]  # A command's or a server's launcher, by what it was started from.


class Launching(Protocol):
    """What the hosts of programs need from their runner."""

    case: str
    folders: Folders
    launchers: Launchers
    is_afresh: bool


def remote_hosts(runner: Launching, plan: Plan, template: Template) -> dict[str, Host]:
    """Make a host for each command and each server, and start any launcher that is missing."""
    launchers, folders, afresh = runner.launchers, runner.folders.writable, runner.is_afresh
    hosts: dict[str, Host] = {}
    roles = tuple(plan.roles)
    key: Hashable
    for name, role in plan.roles.items():
        if name in template.supervised:
            from worldline.hosts.native.host import NativeHost, native_launcher

            if (key := (name, role, roles, True)) not in launchers:
                launchers[key] = native_launcher(name, role, roles, folders, plan.lines[name])
            hosts[name] = NativeHost(name, launchers[key], afresh)
        elif isinstance(role, Command):
            from worldline.hosts.python.command import CommandHost, python_launcher

            if (key := (name, role, roles)) not in launchers:
                launchers[key] = python_launcher(name, role, roles, folders)
            hosts[name] = CommandHost(name, launchers[key], template.bodies, afresh)
        elif isinstance(role, Server):
            from worldline.hosts.servers.host import ServerHost, ServerLauncher

            # A setup function may be a new object in each declaration, so these stand for it.
            setup = repr((runner.case, plan.chosen)) if callable(role.setup) else role.setup
            if (key := (name, role._replace(setup=setup), roles)) not in launchers:
                launchers[key] = ServerLauncher(name, role, roles, folders, plan.lines[name])
            hosts[name] = ServerHost(name, launchers[key], afresh)
    return hosts
