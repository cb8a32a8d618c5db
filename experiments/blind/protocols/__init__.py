"""Protocols of real size, as plain roles. The search must never be tuned on these."""
