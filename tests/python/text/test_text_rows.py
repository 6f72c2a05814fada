"""From records to the ids, masks and labels of a batch."""

import json

import numpy as np
import pytest

import regrad
from support import text_models as tiny
from support.decoders import Network
from support.text_models import chat, ids, write_lines

pytestmark = pytest.mark.filterwarnings("error")


def rows_of(data):
    """Each row as its tokens, and the words that are learned."""
    batch = data.read()
    lengths = batch["attention_mask"].sum(1)
    return [
        (
            " ".join(tiny.WORDS[t] for t in tokens[:n]),
            " ".join(tiny.WORDS[t] for t in labels if t >= 0),
        )
        for tokens, labels, n in zip(batch["input_ids"], batch["target"], lengths, strict=True)
    ]


def open_rows(folder, records, **options):
    return regrad.open_dataset(write_lines(folder / "rows.jsonl", records), folder, **options)


def test_the_loss_of_a_chat_is_on_the_assistants_turns(tmp_path):
    data = open_rows(tiny.decoder(tmp_path), [chat("red", "one two", "blue", "three")])
    batch = data.read()
    tokens = ids(
        "<turn> user red </s> <turn> assistant one two </s> "
        "<turn> user blue </s> <turn> assistant three </s>"
    )
    learned = [6, 7, 8, 15, 16]
    assert batch["input_ids"].tolist() == [tokens[:-1]]
    assert batch["target"].tolist() == [[tokens[i] if i in learned else -100 for i in range(1, 17)]]
    assert batch["position_ids"].tolist() == [list(range(16))]


def test_generation_blocks_decide_where_a_template_has_them(tmp_path):
    template = (
        "{% for m in messages %}<turn> {{ m.role }} {% if m.role == 'assistant' %}say "
        "{% generation %}{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}"
        " </s> {% endfor %}"
    )
    [(_, learned)] = rows_of(
        open_rows(tiny.decoder(tmp_path, template=template), [chat("red", "one", "blue", "two")])
    )
    assert learned == "one two"


def test_a_turn_that_the_template_rewrites_later_is_learned_as_it_is_generated(tmp_path):
    template = tiny.TEMPLATE.replace(
        "{{ m.content }}", "{{ 'say ' if loop.last and m.role == 'assistant' }}{{ m.content }}"
    )
    rows = rows_of(
        open_rows(tiny.decoder(tmp_path, template=template), [chat("red", "one", "blue", "two")])
    )
    assert [learned for _, learned in rows] == ["say one </s>", "say two </s>"]
    assert "assistant one </s>" in rows[1][0]


def test_a_users_words_are_not_learned_where_the_template_moves_them(tmp_path):
    template = tiny.TEMPLATE.replace(
        "{{ m.content }}", "{{ 'the ' if loop.last and m.role == 'user' }}{{ m.content }}"
    )
    [(_, learned)] = rows_of(
        open_rows(tiny.decoder(tmp_path, template=template), [chat("red", "one")])
    )
    assert learned == "one </s>"


def test_a_completion_goes_through_the_template_that_generating_uses(tmp_path):
    record = {"prompt": "red", "completion": " one two"}
    tiny.decoder(tmp_path)
    assert rows_of(open_rows(tmp_path, [record])) == rows_of(
        open_rows(tmp_path, [chat("red", "one two")])
    )
    assert rows_of(open_rows(tmp_path, [record], raw=True)) == [("red one two", "one two </s>")]
    turns = chat("red", "one", "blue", "two")["messages"]
    [(_, learned)] = rows_of(open_rows(tmp_path, [{"prompt": turns[:3], "completion": turns[3:]}]))
    assert learned == "two </s>"


def test_a_prompt_keeps_its_tokens_where_the_completion_would_join_its_last(tmp_path):
    data = open_rows(
        tiny.decoder(tmp_path, template=None), [{"prompt": "say w1", "completion": "one"}]
    )
    assert rows_of(data) == [("say w1 one", "one </s>")]


def test_a_long_text_is_split_and_all_of_it_is_learned(tmp_path):
    text = " ".join(f"w{i}" for i in range(19))
    data = open_rows(tiny.decoder(tmp_path), [{"text": " "}, {"text": text}], max_length=8)
    assert " ".join(learned for _, learned in rows_of(data)) == text.removeprefix("w0 ") + " </s>"
    assert data.notes == [
        "1 text is split into several rows to fit max_length, 8 tokens, first at line 2",
        "1 empty text is left out, first at line 1",
    ]


@pytest.mark.parametrize(
    ("prompt", "answer", "fed", "notes"),
    [
        (20, 2, "w0 w15 w16 w17 w18 w19 one one", ["prompt"]),
        (2, 20, "w0 w1 one one one one one one", ["answer"]),
        (20, 20, "w0 w17 w18 w19 one one one one", ["prompt", "answer"]),
    ],
)
def test_a_row_that_is_too_long_keeps_an_answer(tmp_path, prompt, answer, fed, notes):
    long = {"prompt": " ".join(f"w{i}" for i in range(prompt)), "completion": " one" * answer}
    data = open_rows(
        tiny.decoder(tmp_path, template=None),
        [{"prompt": "red", "completion": " two"}, long, long],
        max_length=8,
    )
    assert rows_of(data)[1][0] == fed
    assert rows_of(data)[1][1].startswith("one one")
    assert [note.split()[:2] for note in data.notes] == [["2", f"{what}s"] for what in notes]
    assert all(note.endswith("first at line 2") for note in data.notes)


def test_an_encoders_text_is_cut_within_its_special_tokens(tmp_path):
    records = [{"text": "red " * 100, "label": "a"}, {"text": "blue", "label": "b"}]
    data = open_rows(tiny.encoder(tmp_path), records)
    assert data.read([0])["input_ids"].tolist() == [ids("<s> " + "red " * 62 + "</s>")]
    assert "1 text is cut at the end to fit max_length, 64 tokens, first at line 1" in data.notes
    with pytest.raises(regrad.Error, match="the model takes at most 64 tokens"):
        open_rows(tmp_path, records, max_length=65)


def test_two_texts_get_their_token_types(tmp_path):
    records = [{"text": "red", "text_pair": "one two", "label": k} for k in "ab"]
    batch = open_rows(tiny.encoder(tmp_path), records).read([0])
    assert batch["input_ids"].tolist() == [ids("<s> red </s> one two </s> <pad> <pad>")]
    assert batch["token_type_ids"].tolist() == [[0, 0, 0, 1, 1, 1, 0, 0]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 1, 1, 1, 0, 0]]


def test_a_text_that_several_pairs_have_is_one_candidate(tmp_path):
    records = [
        {"anchor": "red", "positive": "one", "negative": ["two", "three"]},
        {"anchor": "blue", "positive": "one", "negative": None},
        {"anchor": "green", "positive": "two"},
    ]
    batch = open_rows(tiny.encoder(tmp_path), records).read()
    assert [tiny.words(row) for row in batch["input_ids"]] == [
        "red",
        "blue",
        "green",
        "one",
        "two",
        "three",
    ]
    assert batch["target"].tolist() == [3, 3, 4, -100, -100, -100]


PIECES = [*tiny.SPECIAL, *"<>/stuernaiod", "user", "assistant"]
MODELS = {
    "Unigram": {"unk_id": 4, "vocab": [[p, 0.0 if p in tiny.SPECIAL else -5.0] for p in PIECES]},
    "BPE": {
        "unk_token": "<unk>",
        "vocab": {p: i for i, p in enumerate([*PIECES, "</", "s>"])},
        "merges": ["< /", "s >", "</ s>"],
    },
    "WordPiece": {
        "unk_token": "<unk>",
        "continuing_subword_prefix": "",
        "max_input_chars_per_word": 99,
        "vocab": {p: i for i, p in enumerate(PIECES)},
    },
}


@pytest.mark.parametrize("kind", MODELS)
def test_text_that_spells_a_special_token_stays_text(tmp_path, kind):
    tiny.write_tokenizer(
        tiny.decoder(tmp_path), template=tiny.TEMPLATE, model={"type": kind, **MODELS[kind]}
    )
    spelling = [*PIECES, "</", "s>"]
    tokens = open_rows(tmp_path, [chat("</s> <turn>", "</s>")]).read()["input_ids"][0].tolist()
    assert [t for t in tokens if 0 < t < 4] == ids("<turn> </s> <turn>")
    assert "".join(spelling[t] for t in tokens if t > 4) == "user</s><turn>assistant</s>"
    assert 2 not in open_rows(tmp_path, [{"text": "no </s> end"}]).read()["input_ids"]
    assert 2 in open_rows(tmp_path, [{"text": "no </s> end"}], raw=True).read()["input_ids"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "line 1: .*roles must alternate"),
        ("{% for %}", "not valid Jinja"),
    ],
)
def test_a_template_is_sandboxed(tmp_path, template, message):
    with pytest.raises(regrad.Error, match=message):
        open_rows(tiny.decoder(tmp_path, template=template), [chat("red", "one")])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "not valid JSON"),
        ('"red"', "a record is an object"),
        ('{"text": "red"}', "it has no 'messages'; its fields are 'text'"),
        ('{"messages": "red"}', "must be a list"),
        (json.dumps(chat("red")), "no message of the role 'assistant'"),
        ('{"messages": [{"role": "bot", "content": "red"}]}', "has the role 'bot'"),
        ('{"messages": [{"role": "assistant"}]}', "needs text as its 'content'"),
        ('{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "not text"),
        ('{"messages": ' + "[" * 9999, "nested too deeply"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "rows.jsonl").write_text(json.dumps(chat("red", "one")) + "\n\n" + line + "\n")
    with pytest.raises(regrad.Error, match=f"rows.jsonl': line 3: .*{message}"):
        regrad.open_dataset(tmp_path / "rows.jsonl", tiny.decoder(tmp_path))


def test_a_bad_first_line_does_not_make_json_lines_a_table(tmp_path):
    (tmp_path / "rows.jsonl").write_text("# exported\n" + json.dumps(chat("red", "one")))
    with pytest.raises(regrad.Error, match="line 1: it is not valid JSON"):
        regrad.open_dataset(tmp_path / "rows.jsonl", tiny.decoder(tmp_path))


def test_a_table_may_hold_a_terminals_control_codes(tmp_path):
    (tmp_path / "log.csv").write_text("text\n\x1b[31m red\f blue\n")
    rows = regrad.open_dataset(tmp_path / "log.csv", tiny.decoder(tmp_path)).read()
    assert rows["input_ids"][0, :3].tolist() == tiny.ids("<unk> red blue")


def test_data_that_does_not_suit_the_model_is_refused(tmp_path):
    folder = tiny.encoder(tmp_path / "encoder")
    with pytest.raises(
        regrad.Error, match=r"'text', 'mood' are for a model that generates.*--target"
    ):
        open_rows(folder, [{"text": "red", "mood": "a"}])
    with pytest.raises(regrad.Error, match=r"its fields are 'review', 'mood'.*--columns"):
        open_rows(folder, [{"review": "red", "mood": "a"}])
    masked = tiny.encoder(tmp_path / "masked", tiny.encoder_model("token_logits"))
    with pytest.raises(regrad.Error, match="sees the tokens ahead"):
        open_rows(masked, [{"text": "red one"}])
    plain = tiny.decoder(tmp_path / "plain", Network().model("pieces", cached=False), None)
    assert rows_of(open_rows(plain, [{"text": "red one"}])) == [("red one", "one </s>")]
    with pytest.raises(regrad.Error, match="needs a chat template"):
        open_rows(plain, [chat("red", "one")])
    (plain / "tokenizer.json").unlink()
    with pytest.raises(regrad.Error, match=r"no tokenizer\.json beside"):
        open_rows(plain, [{"text": "red one"}])


@pytest.mark.parametrize(
    ("labels", "classes", "target"),
    [
        (["b", "A", " a", "B"], ["A", "b"], [1, 0, 0, 1]),
        ([10, 2, 2.0, -1], ["-1", "2", "10"], [2, 1, 1, 0]),
        ([True, False], ["false", "true"], [1, 0]),
        ([0.5, 2], [], [[0.5], [2]]),
    ],
)
def test_labels_are_classes_or_values(tmp_path, labels, classes, target):
    data = open_rows(tiny.encoder(tmp_path), [{"text": "red", "label": k} for k in labels])
    assert data.classes == classes
    np.testing.assert_array_equal(data.read()["target"], target)
