"""The process of each device but the first. Its standard input is a door to the worker."""

import socket
import sys

from peerd.protocol.door import Assignment
from peerd.training import worker
from peerd.training.door import Door
from peerd.training.orders import Orders


def _work(assignment: Assignment, orders: Orders) -> None:
    from peerd.training.devices import follow  # torch, once a closed door would be noticed

    follow(int(sys.argv[1]), assignment, orders)


if __name__ == "__main__":
    worker.run(Door(socket.socket(fileno=sys.stdin.fileno())), _work)
