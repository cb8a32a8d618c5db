"""The memory of the user's code: what it can reach, and how to copy, compare and restore that.

Everything here fails closed. An object is captured only if its class has a known layout, and
code is trusted only if it was read or is on a short list.
"""
