"""The process of each device but the first. Its standard input is a socket to the worker."""

import socket
import sys

from peerd.client.trainer import TrainerClient, TrainerSocket
from peerd.training import worker


def _work(client: TrainerClient) -> None:
    from peerd.training.service import follow  # torch, once a closed socket would be noticed

    follow(int(sys.argv[1]), client.assignment, client.orders)


if __name__ == "__main__":
    worker.run(TrainerSocket(socket.socket(fileno=sys.stdin.fileno())), _work)
