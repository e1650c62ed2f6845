"""How the simulator says that a promise was broken."""


class Violation(AssertionError):
    pass


def require(holds, promise):
    if not holds:
        raise Violation(promise)
