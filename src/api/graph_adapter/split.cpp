// Splits a graph into partitions, and works out what crosses between them.

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "api/graph_adapter/partition.hpp"
#include "api/graph_adapter/phases.hpp"
#include "frontends/onnx/import.hpp"
#include "graph/ops/extents.hpp"

namespace tegula::api {
namespace {

using graph::Dim;

struct DimOrder {
  bool operator()(const Dim& a, const Dim& b) const { return order(a, b) < 0; }
};

// An op goes by its place among the verdicts.
class Splitter {
 public:
  Splitter(const Description& whole, const Device& device)
      : whole_(whole), device_(device), found_(onnx::examine(whole.source, whole.declared)) {
    for (const auto& [name, elements] : whole.source.graph.constants) constants_.emplace(name, &elements);
    taken_names_.insert(found_.graph.symbols.begin(), found_.graph.symbols.end());
    for (size_t op = 0; op < found_.verdicts.size(); ++op) {
      for (const std::string& name : node(op).inputs)
        if (!name.empty()) readers_[name].push_back(op);
      for (const std::string& name : node(op).outputs) {
        if (!name.empty()) makers_[name] = op;
        if (is_supported(op) && whole.declared.contains(name)) check_declaration(whole.declared.at(name), node(op));
      }
    }
  }

  std::vector<Part> run(PartitionPolicy policy) {
    std::vector<Part> parts;
    do {
      group(policy);
      choose_carriers();
      parts.clear();
      for (const std::vector<size_t>& members : groups_) parts.push_back(make_part(members));
      for (Part& part : parts) add_outputs(part);
    } while (refuse_what_cannot_stand_apart(parts));
    return parts;
  }

 private:
  const onnx::NodeSource& node(size_t op) const { return *found_.verdicts[op].node; }
  bool is_supported(size_t op) const { return found_.verdicts[op].is_supported(); }
  graph::Value value(const std::string& name) const { return found_.values.at(name); }

  void check_declaration(const TensorInfo& declared, const onnx::NodeSource& maker) const {
    const graph::Value made = value(declared.name);
    const auto agree = [](const Extent& stated, const Dim& extent) {
      return stated.value < 0 || graph::equal(extent, stated.value) != 0;
    };
    if (declared.dtype != made->dtype || !std::ranges::equal(declared.shape, made->shape, agree))
      fail(ErrorKind::argument, "the tensor '{}' is declared as {}, but {} makes {}{}", declared.name,
           type_text(declared), maker.label(), made->dtype, graph::dims_text(made->shape));
  }

  void group(PartitionPolicy policy) {
    std::vector<PhasedOp> ops;
    for (size_t op = 0; op < found_.verdicts.size(); ++op) {
      const auto is_constant = [&](const std::string& name) { return name.empty() || value(name)->is_constant; };
      ops.push_back({is_supported(op), is_supported(op) && std::ranges::all_of(node(op).inputs, is_constant)});
      for (const std::string& name : node(op).inputs)
        if (makers_.contains(name)) ops.back().reads.push_back(makers_.at(name));
    }
    group_of_.resize(ops.size());
    if (policy == PartitionPolicy::fuse) group_of_ = assign_phases(ops);
    else std::iota(group_of_.begin(), group_of_.end(), 0);
    groups_.assign(ops.empty() ? 0 : std::ranges::max(group_of_) + 1, {});
    for (size_t op = 0; op < ops.size(); ++op) groups_[group_of_[op]].push_back(op);
  }

  // The earliest is there before any partition that needs it.
  void choose_carriers() {
    const auto rank = [&](const std::string& name) {
      return makers_.contains(name) ? group_of_[makers_.at(name)] + 1 : 0;
    };
    carriers_.clear();
    carried_.clear();
    for (const graph::NamedValue& input : found_.graph.inputs)
      for (const Dim& extent : input.value->shape) {
        const std::string& name = input.name;
        if (extent.is_constant() || readers_[name].empty()) continue;
        const std::string*& carrier = carriers_[extent];
        if (carrier == nullptr || rank(name) < rank(*carrier)) carrier = &name;
      }
  }

  // To the partition that reads it, an extent's formula is just a name. Long formulas are abbreviated, so two may read
  // the same.
  const std::string& extent_name(const Dim& extent) {
    const auto [entry, is_new] = extent_names_.try_emplace(extent, extent.text());
    if (is_new && !extent.symbol_index())
      while (!taken_names_.insert(entry->second).second) entry->second += fmt::format(" #{}", extent_names_.size());
    return entry->second;
  }

  // A layout is free only where Tegula makes the tensor, and no unsupported op reads it.
  TensorLayout layout_of(const std::string& name) {
    const auto [entry, is_new] = layouts_.try_emplace(name, TensorLayout::row_major);
    if (!is_new || !whole_.declared.contains(name)) return entry->second;
    const TensorLayout stated = whole_.declared.at(name).layout;
    const bool is_free = makers_.contains(name) && is_supported(makers_.at(name)) &&
                         std::ranges::all_of(readers_[name], [&](size_t op) { return is_supported(op); });
    return entry->second = stated == TensorLayout::any && !is_free ? TensorLayout::row_major : stated;
  }

  TensorInfo describe(const std::string& name) {
    if (value(name) == nullptr) return whole_.declared.contains(name) ? whole_.declared.at(name) : TensorInfo{name};
    TensorInfo info{name, value(name)->dtype, {}, layout_of(name)};
    for (const Dim& extent : value(name)->shape)
      info.shape.push_back(extent.is_constant() ? graph::extent_of(extent) : Extent(extent_name(extent)));
    return info;
  }

  // Gives the partition a value that the importer has worked out, such as the shape for a Reshape. Where that depends
  // on an extent which no input has, a tensor that has it becomes an input.
  void add_known(const std::string& name, onnx::ModelSource& source, std::set<Dim, DimOrder>& extents) {
    const graph::Value known = value(name);
    const auto local = [&](const Dim& extent) {
      if (!extents.contains(extent)) add_input(*carried_.insert(*carriers_.at(extent)).first, source, extents);
      return Dim::symbol(0, extent_name(extent));
    };
    graph::Dims elements;
    for (const Dim& element : known->elements())
      elements.push_back(extents.contains(element) ? local(element) : element.substituted(local));
    source.known.push_back({name, known->dtype, graph::constants(known->shape).value(), std::move(elements)});
  }

  void add_input(const std::string& name, onnx::ModelSource& source, std::set<Dim, DimOrder>& extents) {
    source.graph.inputs.push_back(describe(name));
    if (value(name) == nullptr) return;
    for (const Dim& extent : value(name)->shape)
      if (!extent.is_constant()) extents.insert(extent);
  }

  void add_inputs(const std::vector<size_t>& members, onnx::ModelSource& source) {
    const bool is_ours = is_supported(members[0]);
    std::unordered_set<std::string_view> seen = {""};
    std::set<Dim, DimOrder> extents;
    std::vector<std::string> known;
    for (const size_t op : members) {
      for (const std::string& name : node(op).inputs) {
        if (!seen.insert(name).second) continue;
        if (constants_.contains(name)) source.graph.constants.emplace_back(name, *constants_.at(name));
        else if (is_ours && value(name)->op == graph::Op::constant)
          source.graph.constants.emplace_back(name, value(name)->as<graph::attr::Constant>().data.value());
        else if (is_ours && value(name)->op == graph::Op::known) known.push_back(name);
        else add_input(name, source, extents);
      }
      seen.insert(node(op).outputs.begin(), node(op).outputs.end());
    }
    for (const std::string& name : known) add_known(name, source, extents);
  }

  bool is_output(const std::string& name) {
    const std::vector<size_t>& readers = readers_[name];
    return readers.empty() || marked_.contains(name) || carried_.contains(name) ||
           std::ranges::any_of(readers, [&](size_t op) { return group_of_[op] != group_of_[makers_.at(name)]; });
  }

  Part make_part(const std::vector<size_t>& members) {
    Part part{.device = device_, .source = {whole_.source.opset, {}, whole_.source.custom_ops}};
    add_inputs(members, part.source);
    for (const size_t op : members) {
      const auto& [source, gaps, unknown_input] = found_.verdicts[op];
      part.ops.push_back(whole_.ops[source - whole_.source.graph.nodes.data()]);
      if (is_supported(op)) part.source.graph.nodes.push_back(*source);
      else if (!gaps.empty()) part.reasons.push_back(gaps);
      else
        part.reasons.push_back(fmt::format("a declared type and shape that Tegula can hold for '{}'", unknown_input));
    }
    return part;
  }

  void add_outputs(Part& part) {
    for (const Operation& op : part.ops)
      for (const std::string& name : op.outputs) {
        if (name.empty() || !is_output(name)) continue;
        part.outputs.push_back(describe(name));
        part.source.graph.outputs.push_back(name);
      }
  }

  // A partition knows less about its inputs than the whole graph did, which in rare cases is too little for an op.
  bool refuse_what_cannot_stand_apart(const std::vector<Part>& parts) {
    if (parts.size() == 1) return false;
    bool any = false;
    for (size_t index = 0; index < parts.size(); ++index) {
      const onnx::ModelSource& source = parts[index].source;
      for (const onnx::Verdict& verdict : onnx::examine(source, {}).verdicts) {
        if (verdict.unsupported.empty()) continue;
        found_.verdicts[groups_[index][verdict.node - source.graph.nodes.data()]].unsupported = verdict.unsupported;
        any = true;
      }
    }
    layouts_.clear();
    return any;
  }

  const Description& whole_;
  const Device& device_;
  onnx::Examination found_;
  const std::unordered_set<std::string_view> marked_ = {whole_.source.graph.outputs.begin(),
                                                        whole_.source.graph.outputs.end()};
  std::unordered_map<std::string_view, const Buffer*> constants_;
  std::unordered_map<std::string_view, size_t> makers_;
  std::unordered_map<std::string, std::vector<size_t>> readers_;
  std::unordered_map<std::string, TensorLayout> layouts_;
  std::map<Dim, std::string, DimOrder> extent_names_;
  std::unordered_set<std::string> taken_names_;

  std::vector<size_t> group_of_;
  std::vector<std::vector<size_t>> groups_;
  std::map<Dim, const std::string*, DimOrder> carriers_;  // for each symbol, a tensor that has it as an extent
  std::unordered_set<std::string> carried_;               // those of them that some partition takes for that
};

}  // namespace

std::vector<Part> split(const Description& whole, const Device& device, PartitionPolicy policy) {
  return Splitter(whole, device).run(policy);
}

}  // namespace tegula::api
