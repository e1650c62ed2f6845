"""Tasks that name only data and a model."""

from peerd.task.parse import parse_task

CLASSES = "classes = [0, 1, 2]\n"


def images(height, width, channels=3):
    return f'kind = "image"\nsize = [{height}, {width}]\nchannels = {channels}\n'


def task_of(data, model):
    text = f'name = "t"\n[data]\n{data}\n[model]\n{model}\n[training]\nrounds = 1\n'
    return parse_task(text, "task.toml")
