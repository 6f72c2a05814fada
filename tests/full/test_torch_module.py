"""`regrad.torch.Module` against the PyTorch modules that its models were exported from."""

from support.pytorch import run_beside_pytorch


def test_the_module_follows_pytorch():
    run_beside_pytorch("torch_module.py")
