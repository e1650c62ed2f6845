"""A trainer's side of the socket to its daemon.

`trainer` is one conversation, and `connection` keeps a script's going across restarts. Neither
imports torch. `attach`, `ranks` and `torch_model` sit on top of them, and do.
"""
