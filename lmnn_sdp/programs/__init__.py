"""Each program: its objective, the bound that a dual proves, and its cvxpy model."""
