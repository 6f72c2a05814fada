"""Strings, and images that are still encoded."""

import numpy as np

from support.op_case import case, fed, formula, onnx_reference


def words(values):
    return fed(values, object)


GRID = words([["a", "", "çé"], ["a", "long enough to leave the stack", "b"]])
SENTENCES = words(["The cat, the hat", "  naïve  café ", "", "a,,b,"])
NGRAMS = {
    "min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 1, "ngram_counts": [0, 2, 6],
    "ngram_indexes": [4, 0, 1, 3, 2], "weights": [0.5, 2.0, 3.0, 4.0, 5.0],
}  # fmt: skip
POOL = [1, 2, 1, 2, 2, 2, 1, 2, 2]
TOKENS = np.array([[1, 2, 2, 1, 2, 7], [2, 9, 2, 1, 1, 2]])
PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 13
ENCODED = fed(np.frombuffer(b"P6 3 2 255\n" + PIXELS.tobytes(), np.uint8))

CASES = [
    case("StringConcat", GRID, words(["x", "", "z"])),
    case("StringSplit", SENTENCES, outputs=2, oracle=onnx_reference),
    case("StringSplit", SENTENCES, outputs=2, maxsplit=1, oracle=onnx_reference),
    case("StringSplit", SENTENCES, outputs=2, delimiter=",", maxsplit=2, oracle=onnx_reference),
    case("RegexFullMatch", GRID, pattern=r"\pL{1,2}"),
    case(
        "StringNormalizer", words([["Éa", "the", "ÇA", "ça va"]]), stopwords=["The", "ça"],
        case_change_action="UPPER", oracle=formula(lambda _: np.array([["ÉA", "ÇA VA"]], object)),
    ),
    case("StringNormalizer", words(["a", "A"]), stopwords=["a"], is_case_sensitive=1, locale="C"),
    case("StringNormalizer", words(["a", "A"]), stopwords=["a"], locale="C"),
    *(
        case("TfIdfVectorizer", fed(TOKENS), mode=mode, pool_int64s=POOL, **NGRAMS)
        for mode in ("TF", "IDF", "TFIDF")
    ),
    case("TfIdfVectorizer", words(TOKENS[0].astype(str)), mode="TFIDF",
         pool_strings=list(map(str, POOL)), **NGRAMS),
    *(
        case("com.microsoft.Tokenizer", SENTENCES, pad_value="#", **how)
        for how in [
            {"mark": 0, "mincharnum": 1, "tokenexp": r"[a-zA-Z0-9_]+"},
            {"mark": 1, "mincharnum": 2, "separators": [" ", ","]},
            {"mark": 0, "mincharnum": 1, "separators": [""]},
        ]
    ),
    case("Equal", GRID, words(["a", "", "b"])),
    case("Where", fed([True, False, True]), GRID, words([["x"], ["y"]])),
    case("Unique", GRID, outputs=4),
    case("Compress", GRID, fed([True, False, True]), axis=1),
    case("NonZero", GRID, oracle=formula(lambda x: np.array(np.nonzero(x != "")))),
    case("OneHot", fed([2, 0]), 3, words(["off", "on"])),
    case("ScatterElements", GRID, fed([[1, 0]]), words([["x", "y"]])),
    case("ScatterND", GRID, fed([[1]]), words([["x", "y", "z"]])),
    case("ReverseSequence", GRID, fed([2, 1, 2])),
    case("Resize", GRID, None, None, [2, 6], oracle=formula(lambda x: x.repeat(2, 1))),
    case("Flatten", GRID, axis=0),
    case("Trilu", GRID, oracle=formula(lambda x: np.where(np.tri(2, 3, -1), "", x))),
    case("Pad", words(["a"]), [1, 1], oracle=formula(lambda _: np.array(["", "a", ""], object))),
    case("Pad", words(["a"]), [1, 0], words("x"), oracle=formula(lambda x, y: np.append(y, x))),
    case("ImageDecoder", ENCODED, oracle=formula(lambda _: PIXELS)),
    case("ImageDecoder", ENCODED, pixel_format="BGR", oracle=formula(lambda _: PIXELS[..., ::-1])),
    case("ImageDecoder", fed([1, 2], np.uint8), oracle=formula(lambda _: PIXELS[:0, :0])),
]  # fmt: skip
