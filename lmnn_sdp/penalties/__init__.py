"""One file a penalty. Each meets `core.protocols.Penalty`, and has a line in the registry."""
