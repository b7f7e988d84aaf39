// oneDNN's matmul, with the weights reordered ahead into the layout that it prefers. OMP_NUM_THREADS sets its threads.

#include <dnnl.hpp>

#include "problem.hpp"

int main(int argc, char** argv) {
  using dnnl::memory;
  const auto problem = bench::Problem::parse(argc, argv);
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);

  const auto matrix = [](std::int64_t rows, std::int64_t columns, memory::format_tag tag = memory::format_tag::ab) {
    return memory::desc({rows, columns}, memory::data_type::f32, tag);
  };
  const dnnl::matmul::primitive_desc plan(engine, matrix(problem.m, problem.k),
                                          matrix(problem.k, problem.n, memory::format_tag::any),
                                          matrix(problem.m, problem.n));
  const auto load = [&](const std::string& name, const memory::desc& layout) {
    std::vector<float> values = problem.read(name);
    memory plain(matrix(layout.get_dims()[0], layout.get_dims()[1]), engine, values.data());
    memory loaded(layout, engine);
    dnnl::reorder(plain, loaded).execute(stream, plain, loaded);
    stream.wait();
    return loaded;
  };
  const memory a = load("a", plan.src_desc());
  const memory b = load("b", plan.weights_desc());
  const memory c(plan.dst_desc(), engine);

  // The C call, because the C++ one allocates a list of the arguments each time.
  const dnnl::matmul matmul(plan);
  const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, a.get()}, {DNNL_ARG_WEIGHTS, b.get()}, {DNNL_ARG_DST, c.get()}};
  const auto* result = static_cast<const float*>(c.get_data_handle());
  problem.measure([&] { dnnl_primitive_execute(matmul.get(), stream.get(), 3, arguments); }, [&] { stream.wait(); },
                  [&] { return std::vector<float>(result, result + problem.m * problem.n); });
}
