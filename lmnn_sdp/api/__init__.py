"""The ``solve_*`` functions, one file a program. Import them from ``lmnn_sdp``."""
