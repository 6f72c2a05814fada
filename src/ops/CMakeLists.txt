# Each file has an `infer` and a `gradient` of its own.
regrad_layer(ops USES ir APART . PRECOMPILE <fmt/format.h> <ir/graph.hpp>)
