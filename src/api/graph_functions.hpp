#pragma once

// The tensor library by name, for detail::GraphBuilder.

#include "graph/ir/builder.hpp"
#include "tegula/graph_builder.hpp"

namespace tegula::api {

// A builder, and the values that its caller has been given handles to.
class OpenGraph {
 public:
  graph::Builder builder;

  detail::GraphValue handle_for(graph::Value value);
  graph::Value value_of(detail::GraphValue handle) const;
  detail::GraphArgument call(std::string_view function, const std::vector<detail::GraphArgument>& arguments);

 private:
  graph::Values values_;
};

}  // namespace tegula::api
