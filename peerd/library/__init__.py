"""`peerd.train`: run a task from Python, alone in this process or as a node of its swarm."""
