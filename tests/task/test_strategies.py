import pytest

from peerd.errors import ConfigError
from peerd.task.parse import parse_task
from peerd.task.strategies import SUPPORTED, check_strategy
from tests.support.sites import EXTERNAL


def task(aggregation):
    return parse_task(f"{EXTERNAL}[aggregation]\n{aggregation}", "task")


def instance(name, **settings):
    return type(name, (), settings)()


def fits(strategy, aggregation):
    try:
        check_strategy(strategy, task(aggregation))
    except ConfigError:
        return False
    return True


@pytest.mark.parametrize(
    ("aggregation", "strategies"),
    [
        ("", ["FedAvg", "FedProx"]),
        ('kind = "mean"', ["FedAvg", "FedProx"]),
        ('weights = "equal"', []),
        ("outer = {}", ["FedAvgM"]),
        ('kind = "robust"\nweights = "equal"', ["FedTrimmedAvg"]),
        ('kind = "robust"\nweights = "equal"\ntrim = 0.499', ["FedTrimmedAvg", "FedMedian"]),
    ],
)
def test_a_task_stands_for_the_strategies_that_aggregate_as_it_does(aggregation, strategies):
    assert [name for name in SUPPORTED if fits(name, aggregation)] == strategies


def test_an_instance_must_have_the_settings_of_the_task():
    momentum = instance("FedAvgM", server_learning_rate=1.0, server_momentum=0.5)
    with pytest.raises(ConfigError, match=r"learning_rate = 1\.0, momentum = 0\.5"):
        check_strategy(momentum, task("outer = {}"))
    assert fits(momentum, "outer = { learning_rate = 1, momentum = 0.5 }")
    robust = 'kind = "robust"\nweights = "equal"'
    assert [fits(instance("FedTrimmedAvg", beta=b), robust) for b in (0.2, 0.3)] == [False, True]


@pytest.mark.parametrize("name", ["FedYogi", "MultiKrum", "FedXgbBagging", "OurOwn"])
def test_any_other_strategy_is_refused_by_name(name):
    for strategy in (name, instance(name), type(instance(name))):
        with pytest.raises(ConfigError, match=f"strategy {name}, .*FedAvg"):
            check_strategy(strategy, task(""))
