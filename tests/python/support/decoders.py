"""One small language model: in NumPy, and in the forms that exporters give it."""

import numpy as np
import onnx

from support.graphs import normal, parse_importing

VOCABULARY, POSITIONS, LAYERS = 50, 400, 2


class Network:
    """Learned positions, and in each layer grouped attention and a tanh.

    `style` says how a file attends: "grouped" is GroupQueryAttention, "attention" is ONNX's op, and
    "pieces" is what PyTorch leaves.
    """

    def __init__(self, heads=4, shared=2, width=8, window=0, softcap=0.0):
        self.heads, self.shared, self.width = heads, shared, width
        self.window, self.softcap = window, softcap
        size = heads * width
        self.weights = {
            "table": normal(VOCABULARY, size),
            "places": normal(POSITIONS, size),
            "head": normal(size, VOCABULARY, seed=1, scale=size**-0.5),
        }
        for layer in range(LAYERS):
            for i, (name, count) in enumerate({"q": heads, "k": shared, "v": shared}.items()):
                weight = normal(size, count * width, seed=3 * layer + i, scale=size**-0.5)
                self.weights[f"w{name}{layer}"] = weight

    def logits(self, tokens, offset=0):
        """Of the next token, in float64, with no cache."""
        w = {name: np.float64(weight) for name, weight in self.weights.items()}
        count = len(tokens)
        x = w["table"][tokens] + w["places"][:count] + offset
        distance = np.arange(count)[:, None] - np.arange(count)
        seen = (distance >= 0) & (distance < (self.window or count))
        for layer in range(LAYERS):
            q, k, v = ((x @ w[f"w{n}{layer}"]).reshape(count, -1, self.width) for n in "qkv")
            k, v = (np.repeat(t, self.heads // self.shared, 1) for t in (k, v))
            scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) / self.width**0.5
            if self.softcap:
                scores = self.softcap * np.tanh(scores / self.softcap)
            weights = np.exp(scores) * seen
            y = weights / weights.sum(-1, keepdims=True) @ v.transpose(1, 0, 2)
            x = x + np.tanh(3 * y.transpose(1, 0, 2).reshape(count, -1))
        return x[-1] @ w["head"]

    def greedy(self, prompt, count, offset=0):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.logits(tokens, offset).argmax()))
        return tokens[len(prompt) :]

    def model(self, style, cached=True, length="T", dtype="float", encoded=False):
        """With `encoded`, the mean of an encoder's states is added to each token."""
        inputs = [f"int64[B, {length}] input_ids", f"int64[B, {length}] position_ids"]
        inputs += [f"int64[B, {'L' if cached else length}] attention_mask"]
        inputs += [f"float[B, S, {self.heads * self.width}] encoder_hidden_states"] * encoded
        outputs = [f"{dtype}[B, {length}, {VOCABULARY}] logits"]
        width = "W" if style == "grouped" else self.width  # as GenAI's builder leaves it open
        for name in self.caches() if cached else ():
            inputs.append(f"{dtype}[B, {self.shared}, P, {width}] past_{name}")
            outputs.append(f"{dtype}[B, {self.shared}, L, {width}] present_{name}")
        text = "words = Gather(table, input_ids) where = Gather(places, position_ids) "
        if encoded:
            text += "mean = ReduceMean(encoder_hidden_states, one) x0 = Sum(words, where, mean) "
        else:
            text += "x0 = Add(words, where) "
        text += getattr(self, f"_{style}_mask", str)()
        for i in range(LAYERS):
            text += "".join(f"{n}{i} = MatMul(x{i}, w{n}{i}) " for n in "qkv")
            text += getattr(self, f"_{style}")(i, cached)
            text += f"z{i} = Mul(y{i}, three) t{i} = Tanh(z{i}) x{i + 1} = Add(x{i}, t{i}) "
        text += f"logits = MatMul(x{LAYERS}, head)"
        real = {"float": np.float32, "float16": np.float16}[dtype]
        constants = {name: real(weight) for name, weight in self.weights.items()}
        constants |= {"three": real(3), "root": real(self.width**-0.25), "open": real(0)}
        constants |= {"hidden": np.finfo(real).min, "window": self.window or 10**6}
        constants |= {"zero": 0, "unit": 1, "one": [1], "two": [2], "outer": [1, 2]}
        constants |= {"split": [0, 0, -1, self.width], "join": [0, 0, -1]}
        constants |= {"group": [1, 1, self.heads // self.shared, 1, 1]}
        constants |= {"all": [0, self.heads, -1, self.width]}
        graph = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {text} }}"
        return parse_importing(["com.microsoft"], graph, 23, 10, **constants)

    def merged(self):
        """As Optimum once wrote decoders: the branch with a cache was traced without a mask."""
        model = self.model("attention")
        whole, branches = onnx.ModelProto(), {}
        whole.CopyFrom(model)
        for branch, cached in (("else_branch", False), ("then_branch", True)):
            graph = self.model("attention", cached).graph
            for node in graph.node:
                if node.op_type == "Attention" and cached:
                    next(a for a in node.attribute if a.name == "is_causal").i = 0
            results = [onnx.ValueInfoProto(name=output.name) for output in model.graph.output]
            branches[branch] = onnx.helper.make_graph(graph.node, branch, [], results)
        names = [f"final_{output.name}" for output in whole.graph.output]
        del whole.graph.node[:]
        whole.graph.node.append(
            onnx.helper.make_node("If", ["use_cache_branch"], names, **branches)
        )
        for output, name in zip(whole.graph.output, names, strict=True):
            output.name = name
        flag = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
        whole.graph.input.append(flag)
        return whole

    def caches(self):
        return [f"{name}{layer}" for layer in range(LAYERS) for name in "kv"]

    def _grouped_mask(self):
        return """ones = ReduceSum(attention_mask, one) last = Sub(ones, unit)
            lengths = Cast<to = 6>(last) sizes = Shape(attention_mask) all_ = Gather(sizes, unit)
            total = Cast<to = 6>(all_) """

    def _grouped(self, i, _cached):
        return f"""y{i}, present_k{i}, present_v{i} = com.microsoft.GroupQueryAttention<
            num_heads = {self.heads}, kv_num_heads = {self.shared}, softcap = {self.softcap},
            local_window_size = {self.window or -1}>
            (q{i}, k{i}, v{i}, past_k{i}, past_v{i}, lengths, total) """

    def _attention(self, i, cached):
        pasts = f', "", past_k{i}, past_v{i}' if cached else ""
        return f"""y{i}, present_k{i}, present_v{i} = Attention<is_causal = 1,
            q_num_heads = {self.heads}, kv_num_heads = {self.shared}>(q{i}, k{i}, v{i}{pasts}) """

    def _pieces_mask(self):
        return """sizes = Shape(attention_mask) total = Gather(sizes, unit)
            keys = Range(zero, total, unit) queries = Unsqueeze(position_ids, two)
            distance = Sub(queries, keys) causal = GreaterOrEqual(distance, zero)
            near = Less(distance, window) band = And(causal, near) square = Unsqueeze(band, one)
            flags = Cast<to = 9>(attention_mask) real = Unsqueeze(flags, outer)
            seen = And(square, real) mask = Where(seen, open, hidden) """

    def _pieces(self, i, cached):
        text = ""
        for n in (f"q{i}", f"k{i}", f"v{i}"):
            text += f"{n}s = Reshape({n}, split) {n}t = Transpose<perm = [0, 2, 1, 3]>({n}s) "
        for n in (f"k{i}", f"v{i}"):
            joined = f"Concat<axis = 2>(past_{n}, {n}t)" if cached else f"Identity({n}t)"
            text += f"""present_{n} = {joined} {n}u = Unsqueeze(present_{n}, two)
                {n}e = Expand({n}u, group) {n}r = Reshape({n}e, all) """
        return f"""{text} kt{i} = Transpose<perm = [0, 1, 3, 2]>(k{i}r) a{i} = Mul(q{i}t, root)
            b{i} = Mul(kt{i}, root) s{i} = MatMul(a{i}, b{i}) m{i} = Add(s{i}, mask)
            p{i} = Softmax(m{i}) o{i} = MatMul(p{i}, v{i}r)
            u{i} = Transpose<perm = [0, 2, 1, 3]>(o{i}) y{i} = Reshape(u{i}, join) """


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()
