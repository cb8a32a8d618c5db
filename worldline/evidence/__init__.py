"""The stored forms of evidence: canonical bytes, keys, and signed bundles of records."""
