"""The registry of ops, against its page in the manual and against ONNX's own list."""

import re
import runpy

import onnx.defs

from support.paths import ROOT

PAGE = runpy.run_path(str(ROOT / "scripts/list_ops.py"))["page"]()


def test_the_page_is_up_to_date():
    remedy = "run: python scripts/list_ops.py > docs/ops.md"
    assert (ROOT / "docs/ops.md").read_text() == PAGE, remedy


def test_every_version_of_every_op_of_onnx_is_listed():
    listed = {}
    for domain, rows in re.findall(r"## (\S+)([^#]*)", PAGE):
        for op, first, last in re.findall(r"\| (\w+) \| (?:from )?(\d+)(?: to (\d+))? \|", rows):
            listed[domain, op] = range(int(first), int(last or 999) + 1)
    missing = {
        (schema.name, schema.since_version)
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.deprecated
        and schema.since_version not in listed.get((schema.domain or "ai.onnx", schema.name), ())
    }
    assert not missing
