"""The operators that read a tensor between its elements."""

import itertools

import numpy as np
import pytest
from harness import Net, reference

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_usual_resizes(tegula, operands):
    net = Net(operands=operands)
    x = net.data((2, 8, 5, 7), fixed=[1])
    net.case("Resize", x, None, floats(1, 1, 2, 2), coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    net.case("Resize", x, None, None, [8, 4], axes=[2, 3], mode="linear")
    tegula.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_resize_modes(interp, operands, transformation):
    net = Net(operands=operands)
    x = net.data((1, 2, 6, 10))
    modes = [{"nearest_mode": each} for each in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]]
    modes += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}]
    for settings in modes:
        settings["coordinate_transformation_mode"] = transformation
        net.case("Resize", x, None, floats(1, 1, 1.5, 0.7), **settings)
        for sizes in [[13, 4], [1, 25]]:
            net.case("Resize", x, None, None, sizes, axes=[2, 3], **settings)
    interp.check(net)


def test_halving_with_aligned_corners_keeps_both_ends(tegula):
    net = Net()
    x = net.data(np.arange(7, dtype=np.float32).reshape(1, 1, 1, 7))
    net.case("Resize", x, None, floats(1, 1, 1, 0.5), mode="linear", coordinate_transformation_mode="align_corners")
    tegula.check(net, [floats(0, 3, 6).reshape(1, 1, 1, 3)])


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize("transformation", [*TRANSFORMATIONS, "tf_crop_and_resize"])
def test_scales_that_give_no_whole_extent(interp, operands, transformation):
    net = Net(operands=operands)
    x = net.data((1, 2, 7, 11))
    region = floats(0, 0, 0.13, 0.07, 1, 1, 0.91, 0.83) if transformation == "tf_crop_and_resize" else None
    modes = [{"mode": mode, "antialias": smooths} for mode in ["linear", "cubic"] for smooths in [0, 1]]
    if transformation != "half_pixel_symmetric":  # its middle element is a tie, which a rounding error decides
        modes += [{"nearest_mode": each} for each in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]]
    pairs = [(0.6, 0.45), (1.7, 2.3), (0.2, 1.3)]
    if region is None:  # ONNX Runtime forgets to crop where an extent stays
        pairs += [(0.6, 1.05), (1.1, 1.05)]
    for scales, settings in itertools.product(pairs, modes):
        settings["coordinate_transformation_mode"] = transformation
        net.case("Resize", x, region, floats(1, 1, *scales), **settings)
    interp.check(net)


def test_resizes_that_smooth_crop_or_keep_proportions(interp):
    net = Net(operands="symbolic")
    x = net.data((1, 2, 11, 14))
    for mode in ["linear", "cubic"]:
        net.case("Resize", x, None, None, [3, 20], axes=[2, 3], mode=mode, antialias=1)
    for policy in ["not_larger", "not_smaller"]:
        net.case("Resize", x, None, None, [6, 9], axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    net.case("Resize", x, floats(-0.21, 0.3, 0.8, 1.4), None, [5, 6], axes=[2, 3], mode="linear", **crop)
    net.case("Resize", net.data(net.random((2, 3, 4), np.uint8, 0, 255)), None, floats(2, 1, 3))
    net.case("Resize", net.data((0, 2, 3, 3)), None, floats(1, 1, 2, 2), mode="linear")
    interp.check(net, reference)


def test_a_resized_extent_is_a_product_in_f32(interp):
    net = Net(operands="symbolic")
    for extent, scale in itertools.product([3, 10, 30, 100, 900], [0.7, 0.53, 1 / 3, 1.1, 2.3]):
        net.case("Shape", net.op("Resize", net.data((extent,)), None, floats(scale)))
    interp.check(net)


@pytest.mark.parametrize("opset", [7, 9, 10, 11])
def test_resizes_of_older_opsets(interp, opset):
    net = Net(opset, "symbolic")
    x, scales = net.data((1, 2, 4, 5)), floats(1, 1, 2.5, 3 if opset < 10 else 0.65)
    for mode in ["nearest", "linear"]:
        if opset == 7:
            net.case("Upsample", x, mode=mode, scales=scales.tolist())
        elif opset < 11:
            net.case("Upsample" if opset == 9 else "Resize", x, scales, mode=mode)
        else:
            net.case("Resize", x, floats(), floats(), [1, 2, 7, 3], mode=mode)
    interp.check(net)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_samples(interp, padding):
    net = Net(operands="symbolic")
    image, volume = net.data((2, 3, 4, 5)), net.data((2, 3, 4, 1, 5))
    plane, space = net.data((2, 6, 7, 2), fixed=[3]), net.data((2, 3, 6, 7, 3), fixed=[4])
    for mode, aligned in itertools.product(["nearest", "linear", "cubic"], [0, 1]):
        net.case("GridSample", image, plane, mode=mode, padding_mode=padding, align_corners=aligned)
    net.case("GridSample", volume, space, padding_mode=padding)
    interp.check(net)


def test_an_affine_warp(tegula):
    net = Net(operands="symbolic")
    x = net.data((4, 9, 5, 6))
    net.case("GridSample", x, net.op("AffineGrid", net.data((4, 2, 3), fixed=[1, 2]), net.op("Shape", x)))
    tegula.check(net)


@pytest.mark.parametrize("opset", [10, 16])
def test_regions(tegula, opset):
    net = Net(opset, "symbolic")
    x, images = net.data((2, 70, 6, 7)), net.data(np.array([1, 0, 1]))
    regions = net.data(floats([0.3, 1, 11, 9], [-5, -4.2, 20, 7], [3, 3, 3.5, 3.2]), fixed=[1])
    net.case("RoiAlign", x, regions, images, output_height=2, output_width=3, spatial_scale=0.5)
    net.case("RoiAlign", x, regions, images, sampling_ratio=2, mode="max")
    tegula.check(net)


@pytest.mark.parametrize(("image", "end", "message"), [(1, 2, "out of range"), (0, 1e30, "more than 4096 samples")])
def test_bad_regions(cpu, image, end, message):
    net = Net()
    net.case("RoiAlign", net.data((1, 1, 3, 3)), net.data(floats([0, 0, end, 2])), net.data(np.array([image])))
    assert message in cpu.refusal(net.model(), net.feeds)


def test_deformed_convolution(cpu):
    net = Net(operands="symbolic")
    x, offsets, mask = net.data((2, 4, 6, 5), fixed=[1]), net.data((2, 24, 3, 5)), net.data((2, 12, 3, 5))
    settings = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 1, 0, 1], "dilations": [1, 2]}
    net.case("DeformConv", x, net.random((6, 2, 3, 2)), offsets, net.random((6,)), mask, **settings)
    cpu.check(net)
