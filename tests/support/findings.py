"""A table with two yes-or-no labels, one rare and one often unknown."""

import numpy as np

LABELS = 'kind = "table"\nlabels = ["rare", "common"]\nnumeric = ["a", "b"]'


def write_findings(path, seed=0, rows=300, shift=0.0):
    """Returns the labels, with -1 where one is unknown."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(rows, 2))
    labels = (inputs + random.normal(0, 0.5, (rows, 2)) > (1.2, 0)).astype(int)
    labels[::4, 1] = -1
    lines = (
        f"{a:.4f},{b:.4f},{rare},{'' if common < 0 else common}\n"
        for (a, b), (rare, common) in zip(inputs + shift, labels, strict=True)
    )
    path.write_text("a,b,rare,common\n" + "".join(lines))
    return labels


def findings_task(model="", training="", top='scheme = "local"', data=LABELS):
    return (
        f'name = "findings"\n{top}\n[data]\n{data}\nvalidation_split = 0.3\n'
        f'[model]\nkind = "mlp"\nhidden = [8]\n{model}\n'
        f"[training]\nrounds = 3\nround_steps = 30\nlearning_rate = 0.03\n{training}\n"
    )
