"""The protocols that programs and solvers meet, their registry, and the monitor between them."""
