"""`python -m worldline`."""

import os
import sys

# `python -m` puts the current folder first, where a file such as queue.py would hide a module.
if sys.path and sys.path[0] == os.getcwd():
    sys.path.append(sys.path.pop(0))

from worldline.cli.main import main

main()
