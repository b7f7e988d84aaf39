#pragma once

// The sums that both the text and the page show.

#include "trace.hpp"

namespace tegula::cli {

std::string time_text(double microseconds);
std::string bytes_text(double bytes);
// Three digits, and no exponent.
std::string figure_text(double value);

// With its end left out if it is long, as the names of merged kernels are.
std::string shortened(const std::string& name, size_t letters);

// The launches of one kernel on one device, for the same nodes.
struct KernelSum {
  const Trace::Kernel* first = nullptr;
  double launches = 0, time = 0;
  double finished_time = 0, operations = 0, bytes = 0;  // of those that finished
  bool depends_on_data = false;
  Trace::Amounts cycles = {};

  std::string title() const;
};

// The costliest first.
std::vector<KernelSum> sum_kernels(const Trace& trace, size_t device);
bool is_same_kernel(const Trace::Kernel& one, const Trace::Kernel& other);

struct Table {
  struct Cell {
    std::string text;
    std::optional<double> number = {};
  };

  std::string title;
  std::vector<std::string> columns;
  std::vector<std::vector<Cell>> rows = {};
  std::string remark = {};
};

Table call_table(const Trace& trace);
Table transfer_table(const Trace& trace);
Table kernel_table(const Trace::Device& device, const std::vector<KernelSum>& kernels);
// These two have no rows unless the device is simulated.
Table cycle_table(const Trace::Device& device, const std::vector<KernelSum>& kernels);
Table line_table(const Trace& trace, size_t device);

// How the program ended, and what the record lacks.
std::vector<std::string> headlines(const Trace& trace);

}  // namespace tegula::cli
