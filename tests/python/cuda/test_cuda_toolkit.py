"""What NVIDIA's toolkit can confirm without a GPU."""

import contextlib
import re
import subprocess
import sys

import pytest

import regrad
from support.cuda_cases import (
    CASTS,
    IS_WHOLE,
    LARGE,
    TABLE,
    attention,
    batch,
    trainer_on,
    transformer,
    with_gradients,
)
from support.cuda_process import printed
from support.fake_gpu import LIBRARIES, environment, written_kernels
from support.number_types import HALVES
from support.nvrtc import BACK_END, NVRTC, TOOLKIT, assert_compiles, needs_toolkit
from support.paths import TESTS

pytestmark = [needs_toolkit, pytest.mark.filterwarnings("ignore::regrad.Warning")]

# Two types are passed alike if they have one size and kind, and so has what they point to.
COMPARISON = """
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvrtc.h>
#include "backends/cuda/api.hpp"
namespace ours = regrad::backends::cuda;
template <class Our, class Their> constexpr bool alike() {
  using Target = std::remove_pointer_t<Our>;
  if constexpr (std::is_pointer_v<Our> && !std::is_void_v<Target>)
    return std::is_pointer_v<Their> && alike<Target, std::remove_pointer_t<Their>>();
  else
    return sizeof(Our) == sizeof(Their) &&
           std::is_floating_point_v<Our> == std::is_floating_point_v<Their>;
}
template <class... Our, class Status, class... Their>
constexpr bool matches(ours::Entry<Our...>*, Status (*)(Their...)) {
  return alike<int, Status>() && (alike<Our, Their>() && ...);
}
"""


def test_the_declarations_are_nvidias():
    if not all((TOOLKIT / "include" / name).exists() for name in ("cudnn.h", "nccl.h")):
        pytest.skip("needs the headers of cuDNN and NCCL")
    text, claims = (BACK_END / "api.hpp").read_text(), []
    for name in re.findall(r"constexpr int (\w+)", text):
        claims.append(f"ours::nv::{name} == int({name})")
    for name, body in re.findall(r"struct (\w+) \{(.*?)\};", text, re.S):
        for theirs in {name.replace("Fwd", way) for way in ("Fwd", "BwdData", "BwdFilter")}:
            claims.append(f"sizeof(ours::nv::{name}) == sizeof({theirs})")
            for member in re.findall(r"(\w+)(?:\[\d+\])?;", body):
                claims.append(
                    f"offsetof(ours::nv::{name}, {member}) == offsetof({theirs}, {member})"
                )
    symbols = {}
    for api, body in re.findall(r"struct (\w+) : Library \{(.*?)\n\};", text, re.S):
        for member, name in re.findall(r'(\w+)\{\s*\*this,\s*"(\w+)"\}', body):
            claims.append(f"matches((decltype(ours::{api}::{member})*)nullptr, &{name})")
            symbols.setdefault(api, []).append(name)
    assert sum(map(len, symbols.values())) == text.count("*this")
    source = COMPARISON + "".join(f"static_assert({claim});\n" for claim in claims)
    options = ["-std=c++20", "-w", f"-I{TOOLKIT}/include", f"-I{BACK_END.parents[1]}", "-xc++", "-"]
    subprocess.run(["c++", "-fsyntax-only", *options], input=source, text=True, check=True)

    # The headers give some functions the symbol of a newer version, whose parameters differ.
    # The two versions of cuEventElapsedTime are alike, and older drivers lack the second.
    names = [name for name in symbols["Driver"] if name != "cuEventElapsedTime"]
    source = f"#include <cuda.h>\nNAMES {' '.join(names)}"
    expanded = subprocess.check_output(["c++", "-E", "-P", *options], input=source, text=True)
    assert expanded.split("NAMES")[-1].split() == names
    files = ["stubs/libcuda.so", *LIBRARIES[1:]]
    for file, wanted in zip(files, symbols.values(), strict=True):
        if (TOOLKIT / "lib64" / file).exists():
            table = subprocess.check_output(["nm", "-D", TOOLKIT / "lib64" / file], text=True)
            assert set(wanted) <= set(re.findall(r" [TW] (\w+)", table))


@pytest.mark.parametrize(("capability", "start"), [(80, b"\x7fELF"), (999, b"//")])
def test_the_back_end_drives_the_real_compiler(double, tmp_path, capability, start):
    """A GPU that is newer than the compiler gets PTX."""
    variables = environment(tmp_path, LIBRARIES[:1])
    variables["REGRAD_CUDA_PATH"] += f":{NVRTC.parent}"
    code = f"double['dry'], double['capability'] = 1, {capability}; print(run().shape)"
    assert printed(code, variables) == "(3,)\n"
    (image,) = (tmp_path / "cache").iterdir()
    assert image.read_bytes().startswith(start)


def test_cudnn_knows_the_graphs_of_attention(double):
    if not (TOOLKIT / "lib64/libcudnn.so.9").exists():
        pytest.skip("needs cuDNN")
    before = len(double.library.fake_descriptors())
    double["dry"], double["memory"] = 1, 2**34
    forms = [
        attention("none", HALVES[0], keys=256),
        attention("any", HALVES[1], keys=256, mask_shape=()),
        attention("any", HALVES[1], keys=200, mask_shape=(2, 2)),
        attention("positions", HALVES[1]),
        attention("padded causal", HALVES[1], dropout=0.1),
        attention("none", HALVES[0], dropout=0.1),
        attention("none", HALVES[1], 8192, 8192),  # whose gradient stores no square
    ]
    for model, _ in forms:
        regrad.InferenceSession(model, device="cuda").report()
    trainer, feed = transformer("cuda", 1, 128)  # with dense operands, and with slices
    trainer.step(feed)
    record = double.library.fake_descriptors()[before:]
    script = TESTS / "support/cudnn_offers.py"
    offers = subprocess.check_output([sys.executable, script, TOOLKIT], input=record).split()
    assert len(offers) == (len(forms) + 2) * 2 * 2  # forward and backward, for sm_80 and sm_90
    assert max(map(int, offers)) < 4 << 20  # the longest has 512 MiB of weights


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_kernels_compile(double, architecture):
    """Those that the other tests of this process have written too."""
    for row in TABLE + LARGE + CASTS:
        # The host follows the pointers of strings, so the kernels that move those must run.
        double["dry"] = all(x.dtype.kind not in "OU" for x in row.feed().values())
        session = regrad.InferenceSession(with_gradients(row)[0], device="cuda+generated")
        with contextlib.suppress(regrad.Error):  # a size that depends on data is unset here
            session.report()
    double["dry"] = 1
    trainer_on("cuda", precision="bfloat16").step(batch())
    double["refuse"] = 2  # for the kernels that stand in
    model, feed = attention("padded causal", HALVES[1], dropout=0.1)
    regrad.InferenceSession(model, device="cuda").run(feed)
    kernels = written_kernels()
    assert len(kernels) > 100
    if not IS_WHOLE:  # one of each name
        kernels = list({re.search(r"(\w+)_[0-9a-f]{16}\(", k)[1]: k for k in kernels}.values())
    # No test has a tensor that needs 64-bit offsets.
    longest = max((kernel for kernel in kernels if "using I = i32" in kernel), key=len)
    kernels.append(re.sub(r"_[0-9a-f]{16}\(", "_wide(", longest).replace("i32", "i64"))
    assert_compiles(kernels, architecture)
