"""What `repr` and `help` show of the public objects."""

import inspect
import pickle
import pydoc
import re
import typing

import numpy as np
import pytest

import regrad

PUBLIC = {
    name: item
    for name, item in vars(regrad).items()
    if not name.startswith("_") and getattr(item, "__module__", None) == "regrad"
} | {f"backend.{name}": getattr(regrad.backend, name) for name in regrad.backend.__all__}
FEED = {"x": np.ones((4, 6), np.float32), "target": np.zeros(4, np.int64)}


@pytest.fixture
def linear():
    b = regrad.Builder()
    x = b.input("x", "float32", ["N", 6])
    b.output("y", x @ b.weight("w", np.ones((6, 3), np.float32)))
    return b.build()


@pytest.mark.parametrize(
    "text",
    [
        "Loss('energy')",
        "CrossEntropy('y')",
        "CrossEntropy('y', target='t', axis=1, label_smoothing=0.1, weight=[1.0, 2.0])",
        "NLL('y', ignore_index=0)",
        "MSE('a', target='ta') + 0.5 * L1('b', reduction='sum')",
        "Huber('y', delta=2.0)",
        "BCEWithLogits('y', pos_weight=3)",
        "KLDiv('y', log_target=True)",
        "CTC('y', blank=27)",
        "Cosine(0.0003, steps=5000, warmup=100)",
        "Linear(0.1, steps=10, final_lr=0.01)",
        "Step(0.1, step_size=30)",
        "OneCycle(0.1, steps=100, pct_start=0.1)",
        "Warmup(Step(0.1, step_size=30, gamma=0.5), steps=5)",
        "LAMB(lr=Warmup(0.1, steps=5), betas=(0.9, 0.999), eps=1e-06, weight_decay=0.01)",
        "Patterns()",
        "Patterns(level='all', disable=['Winograd'])",
        "Average(decay=0.9, start=0)",
    ],
)
def test_a_setting_shows_as_the_code_that_makes_it(text):
    assert repr(eval(text, dict(vars(regrad)))) == text


def test_sums_of_losses_show_each_term_with_its_factor():
    total = 2 * sum([regrad.MSE("a"), "b" + 0.25 * regrad.L1("c")]) + "d"
    assert repr(total) == "2.0 * MSE('a') + 2.0 * Loss('b') + 0.5 * L1('c') + Loss('d')"


def test_class_weights_show_briefly_and_as_they_were_given():
    weight = np.ones(1000)
    loss = regrad.CrossEntropy("y", weight=weight)
    weight[:] = 2
    assert repr(loss) == "CrossEntropy('y', weight=[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, ...])"


def test_a_schedule_does_not_need_the_repr_of_its_function():
    class Unfinished:
        def __call__(self, step):
            return 0.1

        def __repr__(self):
            raise AttributeError

    assert re.fullmatch(r"Warmup\(<Unfinished .*>, steps=2\)", repr(regrad.Warmup(Unfinished(), 2)))


def test_sessions(linear):
    assert repr(regrad.InferenceSession(linear, device="reference", anchors="w")) == (
        "<regrad.InferenceSession from ['x'] to ['y', 'w'] on reference>"
    )
    start = "<regrad.TrainingSession of 1 weight (18 values) on cpu, with "
    assert repr(regrad.TrainingSession(linear, regrad.CrossEntropy("y"), regrad.SGD())) == (
        start + "SGD and loss CrossEntropy('y')>"
    )
    assert (
        repr(regrad.TrainingSession(linear)) == start + "AdamW and the loss chosen from the data>"
    )


def test_a_session_can_be_shown_in_the_middle_of_its_step(linear):
    shown, sessions = [], []

    def schedule(step):
        shown.extend(map(repr, sessions))
        return 0.1

    sessions.append(regrad.TrainingSession(linear, regrad.CrossEntropy("y"), regrad.SGD(schedule)))
    sessions[0].step(FEED)
    assert set(shown) == {repr(sessions[0])}


def test_progress(linear):
    seen = []
    trainer = regrad.TrainingSession(linear, regrad.CrossEntropy("y"))
    (metrics,) = trainer.fit(FEED, batch_size=2, progress=False, callback=seen.append)
    assert all(isinstance(progress, regrad.Progress) for progress in seen)
    assert repr(seen[0]).startswith(
        "Progress(epoch=1, epochs=1, batch=1, batches=2, steps=1, rows=2"
    )
    assert [progress.metrics for progress in seen] == [None, None, metrics]


def test_models_builders_and_datasets(linear, tmp_path):
    assert repr(linear) == "<regrad.Model from ['x'] to ['y']>"
    assert repr(linear.inputs[0]) == "TensorInfo(name='x', dtype=dtype('float32'), shape=['N', 6])"
    b = regrad.Builder(linear)
    b.output("z", -b["y"])
    assert repr(b) == "<regrad.Builder that has added the outputs ['z']>"
    (tmp_path / "birds.csv").write_text("a,label\n1,gull\n2,eider\n")
    assert repr(regrad.open_dataset(tmp_path / "birds.csv")) == (
        "<regrad.Dataset of 2 rows, with the classes ['eider', 'gull']>"
    )


@pytest.mark.parametrize("name", PUBLIC)
def test_help_is_readable(name):
    item = PUBLIC[name]
    text = pydoc.render_doc(item, renderer=pydoc.plaintext)
    assert not re.search(r"regrad\._|_native|collections\.abc|<locals>|ForwardRef", text)
    members = {name: item}
    if isinstance(item, type):
        assert item.__repr__ is not object.__repr__ or item is regrad.Session
        members |= {
            key: member
            for key, member in vars(item).items()
            if not key.startswith("_") and (inspect.isfunction(member) or type(member) is property)
        }
    for key, member in members.items():
        assert member.__doc__ and not member.__doc__.startswith(f"{key}("), (
            f"{key} has no docstring"
        )
        if callable(member) and item not in (regrad.Error, regrad.Warning):
            assert "*args" not in str(inspect.signature(member))


def test_help_lists_every_class_and_function():
    text = pydoc.render_doc(regrad, renderer=pydoc.plaintext)
    for name, item in vars(regrad).items():
        if not name.startswith("_") and (inspect.isfunction(item) or type(item) is type):
            assert re.search(rf"^    (class )?{name}\(", text, re.MULTILINE), name


def test_the_short_names_in_signatures_are_public():
    assert str(inspect.signature(regrad.grad)) == (
        "(model: 'ModelLike', of: 'str', wrt: 'Wrt') -> 'Model'"
    )
    assert typing.get_type_hints(regrad.grad)["model"] == regrad.ModelLike
    assert typing.get_type_hints(regrad.WeightGroup)["weights"] == regrad.Names


def test_settings_and_descriptions_still_pickle(linear):
    for item in [regrad.AdamW(0.1), regrad.LoRA(4), linear.inputs[0], regrad.patterns()[0]]:
        assert pickle.loads(pickle.dumps(item)) == item
