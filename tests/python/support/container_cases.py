"""The ops of sequences, optionals and maps, which no row of the op tables can show."""

# Each makes y from x[4, 3]. Beside it is the gradient of sum(y).
PROGRAMS = {
    "s = SequenceConstruct(x, x) y = ConcatFromSequence<axis=1>(s)": 2,
    "s = SplitToSequence(x) y = SequenceAt(s, last)": [[0], [0], [0], [1]],
    "s = SplitToSequence<axis=1>(x, two) y = SequenceAt(s, last)": [0, 0, 1],
    """s = SplitToSequence<keepdims=0>(x) t = SequenceErase(s, two)
       y = ConcatFromSequence<axis=-1, new_axis=1>(t)""": [[1], [1], [0], [1]],
    """e = SequenceEmpty() n = Neg(x) s = SequenceInsert(e, x) t = SequenceInsert(s, n, last)
       y = SequenceAt(t, last)""": 1,
    "s = SplitToSequence(x) n = SequenceLength(s) f = Cast<to=1>(n) y = Mul(x, f)": 4,
    """s = SplitToSequence(x)
       t = SequenceMap<body = g (float[1, 3] a) => (float[1, 3] b) { b = Neg(a) }>(s)
       y = ConcatFromSequence<axis=0>(t)""": -1,
    "o = Optional(x) h = OptionalHasElement(o) v = OptionalGetElement(o) y = Where(h, v, x)": 1,
}
WORDS = {word.partition("(")[0].partition("<")[0] for text in PROGRAMS for word in text.split()}
CONTAINER_PATTERNS = {f"Lower{word}" for word in WORDS if "Sequence" in word or "Optional" in word}

# test_machine_learning.py runs these.
MAP_PATTERNS = {"LowerMlZipMap", "LowerMlDictVectorizer", "LowerMlCastMap"}
