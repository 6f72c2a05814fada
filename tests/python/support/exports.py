"""Small models with what PyTorch's exporters leave in a file."""

from support.graphs import parse

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"


def from_torchscript(graph, **initializers):
    model = parse(graph, **initializers)
    model.producer_name = "pytorch"
    return model


def from_dynamo(graph, parameters, buffers=(), folded=None, calls=None, **initializers):
    """`folded` has the sources of initializers, and `calls` the call behind each node's result."""
    model = from_torchscript(graph, **initializers)
    model.ir_version = 10
    lines = [f"p_{name.replace('.', '_')}: PARAMETER target='{name}'" for name in parameters]
    lines += [
        f"b_{name.replace('.', '_')}: BUFFER target='{name}' persistent=True" for name in buffers
    ]
    model.graph.metadata_props.add(key=SIGNATURE, value="\n".join(["", "# inputs", *lines]))
    for name, sources in (folded or {}).items():
        info = model.graph.value_info.add(name=name)
        info.metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value=repr(sources))
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
        if call := (calls or {}).get(node.output[0]):
            target, arguments = call.split("(", 1)
            text = (
                f"%{node.output[0]} : [num_users=1] = call_function[target=torch.ops.aten."
                f"{target}.default](args = ({arguments}, kwargs = {{}})"
            )
            node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=text)
    return model
