import pytest

from peerd.errors import ConfigError
from peerd.task.parse import parse_task

TASK = """name = "fit"
[data]
kind = "table"
numeric = ["age"]
time = "days"
event = "died"
[model]
kind = "linear"
[training]
rounds = 9
"""
SURVIVAL = 'time = "days"\nevent = "died"'
PRIVACY = '[privacy]\nunit = "record"\nradius = 1\nepsilon = 3\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (TASK + "learning_rate = 0.1", "training.learning_rate has no effect"),
        *(
            (f"{TASK}[aggregation]\n{key} = {value}", f"aggregation.{key} has no effect")
            for key, value in {"bits": 16, "weights": '"equal"', "outer": "{}"}.items()
        ),
        (TASK + '[aggregation]\nkind = "robust"', "needs whole sums"),
        (TASK + PRIVACY.replace("record", "site"), r"which \[privacy\] does not cover"),
        (TASK.replace('"linear"', '"mlp"') + PRIVACY, "whose loss compares records"),
        (TASK.replace('"linear"', '"mlp"') + "batch_size = 1", "batch_size is too small"),
        (TASK.replace(SURVIVAL, 'label = "x"\nclasses = [1, 2, 3]'), "tells two classes apart"),
        (TASK.replace('["age"]', str([f"c{n}" for n in range(251)])), "takes 500 inputs"),
        (TASK.replace('event = "died"', ""), "data.event is missing"),
        (TASK.replace(SURVIVAL, ""), "data.label is missing"),
        (TASK.replace(SURVIVAL, f'{SURVIVAL}\nlabel = "x"'), "data.label has no effect"),
        (TASK.replace('"days"', '"age"'), 'uses the column "age" a second time'),
    ],
)
def test_what_a_fit_or_survival_cannot_honour_is_refused(text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        parse_task(text, "task.toml")
