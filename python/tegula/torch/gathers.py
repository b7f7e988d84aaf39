"""Picks elements before they are computed. A cross-entropy needs one log-probability of each row, and not them all."""

import torch
from torch.fx import GraphModule, Node

from tegula.torch.sizes import formulas, traced

aten = torch.ops.aten


def gather_first(module: GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=aten.gather.default):
        source, axis, indices = node.args[:3]
        if is_less_a_row_value(source, axis, indices):
            with module.graph.inserting_before(node):
                node.replace_all_uses_with(picked(source, node))
            erase_if_unread(node)
    module.recompile()


def is_less_a_row_value(node: Node, axis: int, indices: Node) -> bool:
    """Whether it subtracts one value from each row along the axis, and only one element of each row is read."""
    if node.target is not aten.sub.Tensor or node.kwargs:
        return False
    whole, value = (traced(each) if isinstance(each, Node) else None for each in node.args)
    if whole is None or value is None or traced(node) is None or traced(indices) is None:
        return False
    shape = formulas(traced(node).shape)
    one_each = [1 if place == axis % len(shape) else extent for place, extent in enumerate(shape)]
    has_all = formulas(whole.shape) == shape and whole.dtype == traced(node).dtype and whole.ndim > 0
    return has_all and formulas(value.shape) == formulas(traced(indices).shape) == one_each


def is_cast(node: Node) -> bool:
    return node.target is aten._to_copy.default and node.kwargs.keys() == {"dtype"}


def view_before_cast(node: Node) -> Node:
    """If it is a view of a cast: the same values, as a cast of a view."""
    if node.target is not aten.view.default or not is_cast(cast := node.args[0]):
        return node
    narrow = traced(cast.args[0])
    if narrow is None or formulas(narrow.stride()) != formulas(traced(cast).stride()):
        return node
    view = node.graph.call_function(aten.view.default, (cast.args[0], *node.args[1:]))
    view.meta = {**node.meta, "val": traced(node).to(narrow.dtype)}
    made = node.graph.call_function(cast.target, (view,), cast.kwargs)
    made.meta = dict(node.meta)
    return made


def picked(source: Node, gather: Node) -> Node:
    """What the gather would take from the source."""
    _, axis, indices = gather.args[:3]
    whole = view_before_cast(source)
    if is_less_a_row_value(whole, axis, indices) or is_cast(whole):
        operands = (picked(whole.args[0], gather), *whole.args[1:])
        made = gather.graph.call_function(whole.target, operands, whole.kwargs)
    else:
        made = gather.graph.call_function(aten.gather.default, (whole, axis, indices))
    made.meta = {**gather.meta, "val": traced(gather).to(traced(whole).dtype)}
    if whole is not source:
        gather.graph.erase_node(whole)
    return made


def erase_if_unread(node: Node) -> None:
    if not node.users and (node.target in (aten.gather.default, aten.sub.Tensor) or is_cast(node)):
        whole = node.args[0]
        node.graph.erase_node(node)
        erase_if_unread(whole)
