"""Runs unchanged Python on a simulated machine: threads, asyncio, sockets, files and clocks."""

from worldline.model.versions import require_known

require_known()
