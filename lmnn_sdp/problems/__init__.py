"""One file a program: its objective, its bound and its cvxpy model."""
