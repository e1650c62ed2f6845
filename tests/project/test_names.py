"""A class's name is enough to find it."""

import ast
from collections import defaultdict
from pathlib import Path

import peerd
import signaling


def test_no_public_class_name_is_used_twice():
    places = defaultdict(list)
    for package in (peerd, signaling):
        for path in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(f"{path}:{node.lineno}")
    assert {"Weights", "Switchboard"} <= places.keys()
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
