"""The kernel: runs roles over a virtual clock. The only importer of SimPy."""
