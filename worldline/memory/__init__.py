"""Finds the objects that the user's code can reach, and copies, compares and restores them.

Everything here fails closed. An object is captured only if its class has a known layout, and
code is trusted only if it was read or is on a short list.
"""

from worldline.model.versions import require_known

require_known()
