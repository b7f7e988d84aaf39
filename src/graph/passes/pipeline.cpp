#include "graph/passes/pipeline.hpp"

#include "base/settings.hpp"
#include "graph/ir/text.hpp"
#include "graph/ir/verifier.hpp"
#include "graph/ops/decompose.hpp"
#include "graph/ops/windows.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

template <Op... Chosen>
Value decompose(Builder& builder, Value node) {
  return ((node->op == Chosen) || ...) ? ops::decompose(builder, *node, node->operands) : nullptr;
}

Value decompose_weight_gradients_on_gpu(Builder& builder, Value node) {
  if (node->op != Op::weight_gradient) return nullptr;
  return ops::decompose_weight_gradient(*node, {builder, node->operands[0]}, {builder, node->operands[1]}, true)
      .value();
}

bool always(const Options& /*options*/, DeviceKind /*device*/) { return true; }
bool if_rewriting(const Options& options, DeviceKind /*device*/) { return options.rewrite; }
bool if_rewriting_on_gpu(const Options& options, DeviceKind device) {
  return options.rewrite && device == DeviceKind::gpu;
}
bool if_rewriting_off_gpu(const Options& options, DeviceKind device) {
  return options.rewrite && device != DeviceKind::gpu;
}
bool if_rewriting_on_cpu(const Options& options, DeviceKind device) {
  return options.rewrite && device == DeviceKind::cpu;
}
bool if_rewriting_on_processor(const Options& options, DeviceKind device) {
  return options.rewrite && (device == DeviceKind::cpu || device == DeviceKind::interp);
}
bool if_winograd(const Options& options, DeviceKind /*device*/) { return options.rewrite && options.winograd; }

bool if_fusing(const Options& options, DeviceKind /*device*/) { return options.rewrite && options.fuse; }
template <DeviceKind... Chosen>
bool if_fusing_on(const Options& options, DeviceKind device) {
  return if_fusing(options, device) && ((device == Chosen) || ...);
}

constexpr Pass passes[] = {
    {"raise-normalisations", raise_normalisations, if_rewriting},
    {"raise-rope", raise_rope, if_rewriting},
    {"raise-attention", raise_attention, if_fusing},

    // Attention goes early, so that the passes below see the matmuls of any that is spelled out.
    {"bound-attention", bound_attention, if_fusing},
    {"use-flash-attention", use_flash_attention, if_fusing_on<DeviceKind::cpu, DeviceKind::interp>},
    {"use-flash-attention-on-gpu", use_flash_attention_on_gpu, if_fusing_on<DeviceKind::gpu>},
    {"use-flash-attention-on-scratchpad", use_flash_attention_on_scratchpad, if_fusing_on<DeviceKind::sim>},
    {"decompose-attention", decompose<Op::attention, Op::softmax_statistics, Op::attention_gradient>, always},
    {"decompose-row-ops", decompose<Op::softmax, Op::layer_norm, Op::rms_norm, Op::rope>, always},

    {"simplify-arithmetic", simplify_arithmetic, if_rewriting},
    {"multiply-by-reciprocals", multiply_by_reciprocals, if_rewriting},
    {"sum-one-hot", sum_one_hot, if_rewriting},
    {"raise-gelu", raise_gelu, if_rewriting},
    {"scale-scores", scale_scores, if_rewriting},

    {"raise-block-scaled", raise_block_scaled, if_rewriting},
    {"compute-on-bytes", compute_on_bytes, if_rewriting},
    {"fold-requantisation", fold_requantisation, if_rewriting},
    {"quantise-activations", quantise_activations, if_rewriting_on_processor},

    {"step-recurrences", step_recurrences, if_fusing_on<DeviceKind::cpu>},
    {"pool-planes", pool_planes, if_rewriting_on_cpu},
    {"separate-pools", separate_pools, if_rewriting},
    {"convolve-planes", convolve_planes, if_rewriting_on_cpu},
    {"patches-to-matmul", patches_to_matmul, if_fusing_on<DeviceKind::gpu>},
    {"unfold-windows", unfold_windows, if_fusing_on<DeviceKind::gpu>},
    {"winograd-weight-gradients", winograd_weight_gradients, if_winograd},
    {"decompose-weight-gradients-on-gpu", decompose_weight_gradients_on_gpu, if_rewriting_on_gpu},
    {"decompose", decompose<Op::conv_nchw, Op::pool_nchw, Op::weight_gradient, Op::quantise>, always},
    {"simplify-arithmetic", simplify_arithmetic, if_rewriting},

    // Matmuls go last, since the passes above make more of them.
    {"keep-row-order", keep_row_order, if_fusing_on<DeviceKind::gpu>},
    {"multiply-rows", multiply_rows, if_fusing_on<DeviceKind::cpu>},
    {"split-k", split_k, if_rewriting_off_gpu},
    {"merge-batches", merge_batches, if_fusing_on<DeviceKind::gpu>},
    {"split-k-on-gpu", split_k_on_gpu, if_rewriting_on_gpu},
    {"decompose-dots", decompose<Op::dot>, always},
    {"sink-reshapes", sink_reshapes, if_fusing_on<DeviceKind::gpu>},
};

void inspect_after(std::string_view name, const Graph& graph) {
  static const bool verifies = environment_flag("TEGULA_VERIFY");
  static const bool dumps = environment_flag("TEGULA_DUMP_IR");
  if (dumps) fmt::print(stderr, "// after {}\n{}\n", name, print(graph));
  if (verifies) verify(graph);
}

}  // namespace

std::span<const Pass> pipeline() { return passes; }

void run_pass(Graph& graph, const Pass& pass) {
  rewrite(graph, pass.rule);
  inspect_after(pass.name, graph);
}

void run_pipeline(Graph& graph, const Options& options, DeviceKind device) {
  for (const Pass& pass : passes)
    if (pass.is_wanted(options, device)) run_pass(graph, pass);
  // What the last pass replaced is still there, though nothing reads it.
  remove_dead_nodes(graph);
}

}  // namespace tegula::graph
