"""Finds the updates of inputs that a partition can make in the caller's own tensor.

AOTAutograd traces `cache.index_copy_(...)` as an `index_copy` that makes a new tensor, and a `copy_` of that into the
input at the graph's end. If the partition gets the input as its output too, it writes only what changes.

A stage that fails is run again by PyTorch, and after a fault so is the whole graph. By then any part of an update may
have been made. So one is made in place only if making it again changes nothing: it replaces some elements, and nothing
else in the graph reads what the input held before.
"""

from collections.abc import Collection

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from tegula.torch.lowering.table import overloads
from tegula.torch.sizes import formulas, traced
from tegula.torch.stages import Split, maker

aten = torch.ops.aten

# Each gives its first operand with some elements replaced.
OVERWRITES = overloads("copy index_copy index_put scatter.src scatter.value select_scatter slice_scatter")
# Each takes only the shape from its first operand.
SHAPE_READERS = overloads("copy copy_ fill.Scalar full_like")


def write_backs(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="call_function", target=aten.copy_.default))


def is_plain_write_back(split: Split, made_in_place: Collection[Node], node: Node) -> bool:
    """Whether it copies a partition's result into an input that lies the same way, as a batch norm's statistics do."""
    if node.target is not aten.copy_.default or node in made_in_place or len(node.args) != 2:
        return False
    target, source = node.args
    is_ours = source.op == "call_function" and maker(source) not in split.reasons and not split.is_view(source)
    return bool(target.op == "placeholder" and is_ours and have_one_form(target, source))


def skip_whole_slices(module: GraphModule) -> None:
    """If sizes vary, each `:` of `cache[:, :, places] = new` is traced as a slice, and as a slice_scatter back."""
    for write_back in write_backs(module):
        target, outer = write_back.args[:2]
        inner = outer
        while (
            inner.target is aten.slice_scatter.default
            and have_one_form(inner.args[1], inner)
            and len(inner.args[1].users) == 1
        ):
            inner = inner.args[1]
        if inner is not outer and str(inner.target) in OVERWRITES and unsliced(inner.args[0]) is target:
            inner.update_arg(0, target)
            outer.replace_all_uses_with(inner)
            while outer is not inner:
                outer, unused = outer.args[1], outer
                module.graph.erase_node(unused)
            module.recompile()


def unsliced(node: Node) -> Node:
    while node.target is aten.slice.Tensor and have_one_form(node, node.args[0]):
        node = node.args[0]
    return node


def have_one_form(*nodes: Node) -> bool:
    """Whether their types, shapes and strides are known to be the same."""
    values = [traced(node) for node in nodes]
    if any(each is None for each in values):
        return False
    return len({(each.dtype, *formulas(each.shape), *formulas(each.stride())) for each in values}) == 1


def updates_in_place(split: Split) -> dict[Node, Node]:
    """By the op whose result is the input's new value, the `copy_` that is then not needed."""
    # Such an op would see the storage around the caller's tensor.
    if any("as_strided" in str(node.target) for node in split.module.graph.nodes):
        return {}
    return {each.args[1]: each for each in write_backs(split.module) if can_be_in_place(split, *each.args[:2])}


def can_be_in_place(split: Split, target: Node, update: Node) -> bool:
    if target.op != "placeholder" or str(update.target) not in OVERWRITES or update in split.reasons:
        return False
    accumulates = update.target is aten.index_put.default and any(update.args[3:] or update.kwargs.values())
    return (
        is_only_first_operand(target, update)
        and not accumulates
        and not any(reads_elements(split, user, target) for user in target.users if user is not update)
        # What reads the update expects the strides that it was traced with.
        and have_one_form(update, target)
        and split.symbols.is_dense(traced(target))
    )


def is_only_first_operand(node: Node, user: Node) -> bool:
    return user.args[0] is node and not any(each is node for each in tree_leaves((user.args[1:], user.kwargs)))


def reads_elements(split: Split, user: Node, node: Node) -> bool:
    if split.is_view(user):
        return any(reads_elements(split, each, user) for each in user.users)
    replaces_all = user.target is aten.slice_scatter.default and have_one_form(*user.args[:2])
    takes_shape = (replaces_all or str(user.target) in SHAPE_READERS) and is_only_first_operand(node, user)
    return not takes_shape and not split.is_formula(user)
