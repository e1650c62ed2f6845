"""`peerd demo`: its data, its task and its show."""
