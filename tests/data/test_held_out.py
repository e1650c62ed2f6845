import numpy as np
import pytest
from PIL import Image

from peerd.data.examples import Site
from peerd.data.held_out import open_parts
from peerd.data.splits import group_keys, mixed
from peerd.errors import ConfigError, DataError
from peerd.task.parse import parse_task
from peerd.training.trainer import Trainer

TABLE = 'kind = "table"\nlabel = "y"\nclasses = [0, 1]\nnumeric = ["x"]\n'


def task_with(keys="", data=TABLE, model="mlp"):
    rest = f'[model]\nkind = "{model}"\n[training]\nrounds = 1\n'
    return parse_task(f'name = "t"\n[data]\n{data}validation_split = 0.25\n{keys}\n{rest}', "task")


def write(path, numbers, patient=lambda x: f"P{x // 4}"):
    path.write_text("patient,x,y\n" + "".join(f"{patient(x)},{x},{x % 2}\n" for x in numbers))
    return path


def held_out(task, path, numbers, **site):
    parts = open_parts(task, write(path / "rows.csv", numbers), Site(**site))
    assert sorted([*parts.trained, *parts.held_out]) == list(range(len(numbers)))
    return {numbers[at] for at in parts.held_out}


@pytest.mark.parametrize("keys", ['split = "hash"', 'group = "patient"', ""])
def test_added_and_reordered_rows_move_no_other(tmp_path, keys):
    task, site = task_with(keys), {} if keys else {"cache": tmp_path / "cache"}
    before = held_out(task, tmp_path, range(400), **site)
    after = held_out(task, tmp_path, range(799, -1, -1), **site)
    assert {x for x in after if x < 400} == before
    assert 60 < len(before) < 140 and 60 < len(after - before) < 140
    assert held_out(task, tmp_path, range(900), **site) & set(range(800)) == after


def test_a_task_with_neither_key_starts_from_the_fixed_shuffle(tmp_path):
    shuffled = set(np.random.default_rng(0).permutation(400)[:100])
    assert held_out(task_with(), tmp_path, range(400)) == shuffled
    assert held_out(task_with(), tmp_path, range(400), cache=tmp_path) == shuffled
    others = held_out(task_with(), tmp_path, range(1000, 1400), cache=tmp_path)
    assert {x - 1000 for x in others} == shuffled


def test_a_group_stays_on_one_side(tmp_path):
    chosen = held_out(task_with('group = "patient"'), tmp_path, range(400))
    assert len(chosen) == 4 * len({x // 4 for x in chosen})


def test_rows_without_a_group_stand_alone_and_are_counted(tmp_path):
    path = write(tmp_path / "rows.csv", range(400), lambda x: "NA")
    parts = open_parts(task_with('group = "patient"'), path, Site())
    assert 60 < len(parts.held_out) < 140
    assert parts.training.summary().missing == {"patient": 400}


def test_equal_rows_do_not_all_fall_on_one_side(tmp_path):
    path = write(tmp_path / "rows.csv", [7] * 400)
    assert 60 < len(open_parts(task_with('split = "hash"'), path, Site()).held_out) < 140


def test_a_table_that_was_pasted_twice_has_no_row_on_both_sides(tmp_path):
    path = write(tmp_path / "rows.csv", [*range(200)] * 2)
    parts = open_parts(task_with('split = "hash"'), path, Site())
    assert len(parts.held_out) > 60 and not set(parts.held_out % 200) & set(parts.trained % 200)


def test_the_keys_never_change():
    assert group_keys(["P7", " p7", "007", "7.0", "NA"]).tolist() == [0xFEE13B0D684853C] * 2 + [
        0x1E2EF7D463F628D4
    ] * 2 + [0]
    assert mixed(np.zeros(2, np.uint64), np.array([0, np.nan])).tolist() == [
        0xE220A8397B1DCDAF,
        0x249E5410C2F97D99,
    ]


def test_a_validation_file_replaces_the_split_and_is_scaled_like_the_rest(tmp_path):
    site = Site(validation=write(tmp_path / "later.csv", range(100, 112)))
    trainer = Trainer(task_with(), site, write(tmp_path / "rows.csv", range(40)), "a")
    *_, last = trainer.train_alone()
    assert (last.metrics["samples"], last.metrics["validation_samples"]) == (40, 12)
    first = trainer.validation.batch(np.array([0])).inputs[0, 0]
    assert first == pytest.approx((100 - 19.5) / np.arange(40).std())


def test_images_and_text_have_validation_data_too(tmp_path):
    for folder, count in (("train", 3), ("later", 2)):
        (tmp_path / f"{folder}.txt").write_text("abcdefgh" * count + "a")
        for shade in range(count):
            (tmp_path / folder / "a").mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), shade).save(tmp_path / folder / "a" / f"{shade}.png")
    images = task_with(data='kind = "image"\nsize = [4, 4]\nclasses = ["a", "b"]\n')
    text = task_with(data='kind = "text"\ncontext_length = 8\n', model="gpt")
    for task, suffix in ((images, ""), (text, ".txt")):
        site = Site(validation=tmp_path / f"later{suffix}")
        parts = open_parts(task, tmp_path / f"train{suffix}", site)
        assert len(parts.trained) == len(parts.held_out) + 1 == len(parts.validation) + 1


def test_validation_data_must_be_apart_from_the_training_data(tmp_path):
    task, rows = task_with('group = "patient"'), write(tmp_path / "rows.csv", range(40))
    with pytest.raises(DataError, match="both the training and the validation"):
        open_parts(task, rows, Site(validation=rows))
    with pytest.raises(DataError, match="shares 2 of its groups"):
        open_parts(task, rows, Site(validation=write(tmp_path / "later.csv", range(35, 50))))


def test_missing_marks_can_belong_to_one_column(tmp_path):
    parts = open_parts(task_with("missing = { x = [0] }"), write(tmp_path / "a", range(4)), Site())
    summary = parts.training.summary()
    assert (summary.samples, summary.missing) == (4, {"x": 1})
    with pytest.raises(ConfigError, match=r"missing\.z is not a column"):
        task_with("missing = { z = [0] }")
