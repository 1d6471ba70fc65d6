"""The search of every order in which a launch's strong accesses can come."""
