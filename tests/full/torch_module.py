"""The cases of test_torch_module.py, for PyTorch's Python, which has unittest and not pytest."""

import contextlib
import copy
import io
import pickle
import re
import tempfile
import unittest
import warnings
import weakref
from pathlib import Path

import onnx.parser
import onnxruntime
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import regrad


def exported(network, *inputs, names=("x",), outputs=("y",)):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            inputs,
            file,
            dynamo=False,
            input_names=names,
            output_names=outputs,
            dynamic_axes={name: {0: "N"} for name in (*names, *outputs)},
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    return file.getvalue()


def parsed(graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def images(rows=5):
    return torch.randn(rows, 2, 6, 6)


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


def state(module):
    return {name: t for name, t in module.state_dict().items() if "num_batches" not in name}


def cnn(**options):
    """A module, and PyTorch's own of the same weights."""
    layers = nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU()
    theirs = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3))
    return regrad.torch.Module(exported(theirs, images()), **options), theirs


class TwoHeads(nn.Module):
    """Its names are those of methods of the wrapper."""

    def __init__(self):
        super().__init__()
        self.model, self.save = nn.Embedding(7, 4), nn.Linear(4, 2)

    def forward(self, ids, shift):
        h = torch.tanh(self.model(ids) + shift)
        return self.save(h), h.log(), h.argmax(1)


class Cases(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_same(self, modules, loss_of):
        """In the loss, and then in all gradients and statistics."""
        losses = [loss_of(module) for module in modules]
        for loss in losses:
            loss.backward()
        assert_close(*losses, rtol=1e-4, atol=1e-5)
        assert_close(*map(gradients, modules), rtol=1e-4, atol=1e-4)
        assert_close(*map(state, modules), rtol=1e-4, atol=1e-5)

    def test_training_in_the_middle_of_a_larger_model(self):
        before, after = nn.Conv2d(2, 2, 1, bias=False), nn.Linear(3, 2)
        wholes = [
            nn.Sequential(copy.deepcopy(before), middle, nn.ReLU(True), copy.deepcopy(after))
            for middle in cnn()
        ]
        optimizers = [torch.optim.AdamW(whole.parameters(), 0.01, eps=1e-3) for whole in wholes]
        for step in range(12):
            x = images(3 + step % 4)
            self.assert_same(wholes, lambda whole, x=x: whole(x).square().mean())
            for optimizer in optimizers if step % 2 else ():  # two batches accumulate
                optimizer.step()
                optimizer.zero_grad()
        self.assert_same([whole.eval() for whole in wholes], lambda whole: whole(x).sum())

    def test_a_siamese_pair_of_strided_tensors(self):
        a, b = images().transpose(2, 3), images()[:, :1].expand(-1, 2, -1, -1)
        self.assert_same(cnn(), lambda module: (module(a) * module(b)).T.sum())

    def test_every_way_to_change_a_parameter_is_seen(self):
        modules, x, other = cnn(), images(), cnn()[1]
        fresh = torch.randn(36, 3).T

        def replace(module):
            module.get_parameter("5.weight").data = fresh.clone()

        for change in [
            lambda module: module.get_parameter("0.weight").data.mul_(-2),
            lambda module: module.get_buffer("1.running_var").fill_(3),
            replace,
            lambda module: setattr(module.get_submodule("5"), "bias", nn.Parameter(torch.ones(3))),
            lambda module: module.load_state_dict(state(other), strict=False),
            lambda module: module.to(memory_format=torch.channels_last),
        ]:
            for module in modules:
                change(module)
            self.assert_same(modules, lambda module: module(x).square().mean())
        given = {"5.weight": fresh * 2}
        assert_close(*(torch.func.functional_call(module, given, x) for module in modules))

    def test_frozen_parameters_cost_nothing(self):
        modules, x = cnn(profile=True), images()
        for module in modules:
            module.requires_grad_(False).get_parameter("5.weight").requires_grad_()
        self.assert_same(modules, lambda module: module(x).sum())
        self.assertEqual(sum(k.multiply_adds for k in modules[0].report().kernels), 5 * 36 * 3)
        self.assertFalse(modules[0].requires_grad_(False)(x).requires_grad)
        x.requires_grad_()
        assert_close(*(torch.autograd.grad(module(x).square().sum(), x) for module in modules))

    def test_without_gradients(self):
        modules, x = cnn(), images()
        for mode in torch.no_grad, torch.inference_mode:
            with mode():
                ours, theirs = (module(x) for module in modules)
            self.assertFalse(ours.requires_grad)
            assert_close(ours, theirs)
            assert_close(*map(state, modules))

    def test_several_inputs_and_outputs(self):
        theirs, ids, shift = TwoHeads(), torch.tensor([1, 5, 1]), torch.randn(3, 4)
        model = exported(theirs, ids, shift, names=("ids", "shift"), outputs=("y", "z", "label"))
        ours = regrad.torch.Module(model)
        ours.load_state_dict(theirs.state_dict())
        assert_close(ours(shift=shift, ids=ids), theirs(ids, shift), equal_nan=True)
        self.assert_same([ours, theirs], lambda module: module(ids, shift=shift)[0].sum())
        ours.zero_grad()
        ours(ids, shift + 9)[1].sum().backward()
        self.assertIsNone(ours.get_parameter("save.weight").grad)
        self.assertIsInstance(ours.model(), regrad.Model)
        assert_close(regrad.torch.Module(model, "label")(ids, shift), theirs(ids, shift)[2])
        with self.assertRaisesRegex(regrad.Error, "both by position and by name"):
            ours(ids, ids=ids)
        with self.assertRaisesRegex(regrad.Error, "3 inputs are given"):
            ours(ids, shift, shift)

    def test_backward_again(self):
        modules, x = cnn(), images()
        for module in modules:
            y = module(x)
            y.square().sum().backward(retain_graph=True)
            y.sum().backward()
        assert_close(*map(gradients, modules), rtol=1e-4, atol=1e-4)
        y = modules[0](x)
        activations = weakref.ref(y.grad_fn.run)
        y.sum().backward()
        self.assertIsNone(activations())
        with self.assertRaisesRegex(RuntimeError, "a second time"):
            y.sum().backward()

    def test_what_would_be_wrong_is_refused(self):
        module, x = cnn()[0], images().requires_grad_()
        with self.assertRaisesRegex(regrad.Error, "no double backward"):
            torch.autograd.grad(module(x).sum(), x, create_graph=True)
        y = module(x)
        with torch.no_grad():
            module.get_parameter("5.weight").add_(1)
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            y.sum().backward()
        with self.assertRaisesRegex(regrad.Error, "float32, but float64 is given"):
            module.double()(x)

    def test_a_gradient_penalty_by_a_model_with_its_derivative(self):
        theirs = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1, bias=False))
        x = torch.randn(5, 4, requires_grad=True)
        ours = regrad.torch.Module(regrad.grad(exported(theirs, x), "y", "x"))
        ours(x)[1].square().sum().backward()
        torch.autograd.grad(theirs(x).sum(), x, create_graph=True)[0].square().sum().backward()
        assert_close(gradients(ours), gradients(theirs))

    def test_dropout_follows_the_generator(self):
        x = torch.randn(50, 4, requires_grad=True)
        module = regrad.torch.Module(exported(nn.Sequential(nn.Linear(4, 4), nn.Dropout()), x))
        self.assertFalse(torch.equal(module(x), module(x)))
        for reentrant in True, False:
            module.zero_grad()
            y = checkpoint(module, x, use_reentrant=reentrant)
            y.sum().backward()
            assert_close(module.get_parameter("0.bias").grad, 2.0 * (y != 0).sum(0))
        self.assertTrue(module.eval()(x).all())

    def test_copies_are_apart(self):
        (ours, theirs), x = cnn(), images()
        self.assert_same([ours, theirs], lambda module: module(x).sum())
        copies = copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))
        ours.get_parameter("5.bias").data.add_(1)
        for twin in copies:
            modules = [twin, copy.deepcopy(theirs)]
            for module in modules:
                module.zero_grad()
            self.assert_same(modules, lambda module: module(x).square().sum())

    def test_the_saved_model_runs_in_onnx_runtime(self):
        for options in {}, {"lora": regrad.LoRA(2), "train": ["5.*"]}:
            module, x = cnn(**options)[0], images()
            optimizer = torch.optim.LBFGS(module.parameters(), 0.1, max_iter=3)

            def closure(module=module, x=x):
                module.zero_grad()
                (loss := module(x).square().mean()).backward()
                return loss

            self.assertGreater(optimizer.step(closure), closure())
            waiting = module.eval()(x)
            with tempfile.TemporaryDirectory() as folder:
                module.save(path := Path(folder) / "tuned.onnx")
                [y] = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
            assert_close(torch.from_numpy(y), waiting)
            waiting.sum().backward()
            module.load_state_dict(copy.deepcopy(module.state_dict()))

    def test_other_types(self):
        for name, dtype in [("double", torch.float64), ("float16", torch.float16)]:
            x, w = torch.randn(5, 4).to(dtype), torch.randn(4, 3).to(dtype)
            graph = f"g ({name}[N, 4] x) => ({name}[N, 3] y) {{ y = MatMul(x, w) }}"
            module = regrad.torch.Module(parsed(graph, w=w.numpy()))
            module(x).sum().backward()
            assert_close(module.w.grad, x.sum(0)[:, None].expand(4, 3))
        graph = "g (bfloat16[4] x) => (bfloat16[4] y) { v = CastLike(w, x) y = Mul(x, v) }"
        module = regrad.torch.Module(parsed(graph, w=torch.randn(4).numpy()), train="w")
        x = torch.randn(4, dtype=torch.bfloat16, requires_grad=True)
        module(x).mul_(2).sum().backward()
        assert_close(x.grad, 2 * module.w.bfloat16())

    def test_the_manual(self):
        page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text()
        blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
        network = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("model.onnx").write_bytes(exported(network, torch.randn(2, 6)))
            exec("".join(blocks), {})
            self.assertTrue(Path("tuned.onnx").exists())


if __name__ == "__main__":
    unittest.main()
