// oneDNN's matmul, with the weights reordered ahead into the layout that it prefers. OMP_NUM_THREADS sets its threads.
//
//   bench_onednn FOLDER

#include <dnnl.hpp>

#include "job.hpp"

int main(int argc, char** argv) {
  using dnnl::memory;
  const bench::Json job = bench::read_job(std::vector(argv, argv + argc).at(1));
  const bench::Json& call = job.at("calls").at(0);
  const bench::Json &input = call.at("inputs").front(), &weights = job.at("constants").front();
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);

  const auto matrix = [](const bench::Json& tensor, memory::format_tag tag = memory::format_tag::ab) {
    return memory::desc(bench::shape_of(tensor), memory::data_type::f32, tag);
  };
  const dnnl::matmul::primitive_desc plan(engine, matrix(input), matrix(weights, memory::format_tag::any),
                                          matrix(call.at("expected")));
  const auto load = [&](const bench::Json& tensor, const memory::desc& layout) {
    std::vector<float> values = bench::values_of(tensor);
    memory plain(matrix(tensor), engine, values.data());
    memory loaded(layout, engine);
    dnnl::reorder(plain, loaded).execute(stream, plain, loaded);
    stream.wait();
    return loaded;
  };
  const memory a = load(input, plan.src_desc());
  const memory b = load(weights, plan.weights_desc());
  const memory c(plan.dst_desc(), engine);

  // The C call, because the C++ one allocates a list of the arguments each time.
  const dnnl::matmul matmul(plan);
  const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, a.get()}, {DNNL_ARG_WEIGHTS, b.get()}, {DNNL_ARG_DST, c.get()}};
  const std::span result(static_cast<const float*>(c.get_data_handle()), c.get_desc().get_size() / sizeof(float));
  bench::measure(
      job, job.at("peer_tolerance"), [&] { dnnl_primitive_execute(matmul.get(), stream.get(), 3, arguments); },
      [&] { stream.wait(); }, [&] { return result; });
}
