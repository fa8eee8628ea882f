"""``python -m lmnn_sdp`` is the ``lmnn-sdp`` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
