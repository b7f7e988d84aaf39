#include "runtime/launch/arguments.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace tegula::runtime {
namespace {

using detail::Parameter;

ir::Layout layout_of(const BufferState& buffer) {
  if (buffer.panel != 0) return ir::Layout::panels;
  if (is_dense(buffer)) return ir::Layout::dense;
  if (buffer.strides.back() == 1 || buffer.shape.back() == 1) return ir::Layout::rows;
  return buffer.shape.size() > 1 && buffer.strides.end()[-2] == 1 ? ir::Layout::columns : ir::Layout::strided;
}

std::string_view kind_text(Parameter formal) {
  if (formal == Parameter::scalar) return "a number";
  return formal == Parameter::list ? "a vector of Buffers" : "a Buffer";
}

std::string_view kind_text(const detail::Argument& argument) {
  constexpr Parameter kinds[] = {Parameter::scalar, Parameter::in, Parameter::list};
  return kind_text(kinds[argument.index()]);
}

// One argument's part of a key.
using Record = std::array<std::uint32_t, 4>;

void put_record(std::string& key, size_t index, DType dtype, size_t rank, const ir::Parameter& parameter,
                size_t formal) {
  const std::array<std::uint8_t, 4> small = {
      static_cast<std::uint8_t>(dtype), static_cast<std::uint8_t>(rank), static_cast<std::uint8_t>(parameter.layout),
      static_cast<std::uint8_t>(parameter.aligned + 2 * parameter.is_twin + 4 * parameter.is_settled)};
  const Record record = {std::bit_cast<std::uint32_t>(small), static_cast<std::uint32_t>(formal),
                         static_cast<std::uint32_t>(parameter.panel),
                         static_cast<std::uint32_t>(parameter.overlap_group)};
  std::memcpy(&key[index * sizeof record], record.data(), sizeof record);
}

bool fits_pins_of(const ir::Module& module, size_t index, const Shape& shape) {
  const auto fits = [](int64_t pinned, int64_t extent) { return pinned == ir::dynamic || pinned == extent; };
  return std::ranges::equal(module.kernel.body->argument(index)->shape(), shape, fits);
}

}  // namespace

std::string key_of(const ir::Signature& signature) {
  std::string key(signature.size() * sizeof(Record), '\0');
  for (size_t index = 0; const auto& [type, parameter, formal] : signature)
    put_record(key, index++, type.dtype, type.rank(), parameter, formal);
  for (size_t index = 0; index < signature.size(); ++index)
    for (const std::optional<Word>& number : signature[index].parameter.fixed)
      key += number ? fmt::format("{}:{},", index, *number) : "?";
  return key;
}

bool fits_pins(const ir::Module& module, const ir::Signature& signature) {
  for (size_t index = 0; index < signature.size(); ++index)
    if (!fits_pins_of(module, index, signature[index].type.shape)) return false;
  return true;
}

Arguments::Arguments(const std::string& kernel, std::span<const Parameter> formals,
                     std::span<const detail::Argument> given, Location where)
    : kernel_(kernel), where_(where) {
  const bool open_ended = !formals.empty() && formals.back() == Parameter::list;
  const size_t fixed = formals.size() - (open_ended ? 1 : 0);
  if (given.size() < fixed || (!open_ended && given.size() > fixed))
    fail(ErrorKind::argument, where, "kernel \"{}\" takes {}{} argument{}, got {}", kernel,
         open_ended ? "at least " : "", fixed, fixed == 1 ? "" : "s", given.size());
  entries_.reserve(given.size());
  for (size_t position = 0; position < given.size(); ++position) {
    const size_t formal = std::min(position, formals.size() - 1);
    const Parameter kind = formals[formal];
    const auto* number = std::get_if<detail::Number>(&given[position]);
    const auto* buffer = std::get_if<Buffer>(&given[position]);
    const auto* list = std::get_if<std::vector<Buffer>>(&given[position]);
    if (number != nullptr && kind == Parameter::scalar) {
      entries_.push_back({nullptr, *number, formal, position, false, {}, {}});
    } else if (buffer != nullptr && kind != Parameter::scalar && (kind != Parameter::list || position >= fixed)) {
      add_buffer(*buffer, kind, formal, position);
    } else if (list != nullptr && kind == Parameter::list) {
      for (const Buffer& item : *list) add_buffer(item, kind, formal, position);
    } else {
      refuse(position, fmt::format("must be {}, got {}", kind_text(kind), kind_text(given[position])));
    }
  }
  group_overlaps();
}

void Arguments::add_buffer(const Buffer& buffer, Parameter kind, size_t formal, size_t position) {
  if (detail::Internals::state(buffer) == nullptr) refuse(position, "is a Buffer that was moved from");
  const BufferState& state = state_of(buffer);
  const ir::Parameter parameter = {.layout = layout_of(state),
                                   .panel = state.panel,
                                   .aligned = std::bit_cast<std::uintptr_t>(state.data) % 16 == 0,
                                   .overlap_group = static_cast<int>(entries_.size())};
  entries_.push_back(
      {&state, {}, formal, position, kind != Parameter::in && state.writable, addresses_of(state), parameter});
}

// Memory that nothing writes may be shared freely, so that passing one input twice needs no other code.
void Arguments::group_overlaps() {
  for (auto later = entries_.begin(); later != entries_.end(); ++later) {
    for (auto earlier = entries_.begin(); earlier != later; ++earlier) {
      if (!(earlier->may_be_written || later->may_be_written) || !earlier->addresses.overlaps(later->addresses))
        continue;
      const auto [kept, merged] = std::minmax({earlier->parameter.overlap_group, later->parameter.overlap_group});
      for (Entry& entry : entries_)
        if (entry.parameter.overlap_group == merged) entry.parameter.overlap_group = kept;
    }
  }
  for (Entry& entry : entries_) {
    if (entry.buffer == nullptr) continue;
    const Entry& first = entries_[entry.parameter.overlap_group];
    const auto form = [](const BufferState* buffer) {
      return std::tie(buffer->data, buffer->dtype, buffer->shape, buffer->strides);
    };
    entry.parameter.is_twin = &first != &entry && form(first.buffer) == form(entry.buffer);
  }
}

void Arguments::refuse(size_t position, std::string_view rule) const {
  fail(ErrorKind::argument, where_, "argument {} of kernel \"{}\" {}", position + 1, kernel_, rule);
}

std::string Arguments::key() const {
  std::string key(entries_.size() * sizeof(Record), '\0');
  for (size_t index = 0; const Entry& entry : entries_) {
    const BufferState* buffer = entry.buffer;
    put_record(key, index++, buffer != nullptr ? buffer->dtype : entry.number.type,
               buffer != nullptr ? buffer->shape.size() : 0, entry.parameter, entry.formal);
  }
  return key;
}

bool Arguments::fits_pins(const ir::Module& module) const {
  for (size_t index = 0; index < entries_.size(); ++index)
    if (entries_[index].buffer != nullptr && !fits_pins_of(module, index, entries_[index].buffer->shape)) return false;
  return true;
}

ir::Signature Arguments::signature() const {
  ir::Signature signature;
  for (const Entry& entry : entries_) {
    const ir::Type type = entry.buffer != nullptr
                              ? ir::Type::view(entry.buffer->dtype, entry.buffer->shape, entry.may_be_written)
                              : ir::Type::tile(entry.number.type);
    signature.push_back({type, entry.parameter, entry.formal});
  }
  return signature;
}

void Arguments::check_outputs(const ir::Module& module) const {
  for (size_t index = 0; index < entries_.size(); ++index) {
    const Entry& entry = entries_[index];
    if (module.parameters[index].access == ir::Access::in) continue;
    if (const std::string why = why_not_writable(*entry.buffer); !why.empty()) refuse(entry.position, why);
  }
}

std::vector<Word> Arguments::words() const {
  size_t count = 0;
  for (const Entry& entry : entries_) count += 1 + (entry.buffer != nullptr ? 2 * entry.buffer->shape.size() : 0);
  std::vector<Word> words;
  words.reserve(count);
  const auto append = [&](const Shape& numbers) { words.insert(words.end(), numbers.begin(), numbers.end()); };
  for (const Entry& entry : entries_) {
    words.push_back(entry.buffer != nullptr ? std::bit_cast<Word>(entry.buffer->data) : entry.number.word);
    if (entry.buffer == nullptr) continue;
    append(entry.buffer->shape);
    if (entry.buffer->panel != 0) append(strides_of(*entry.buffer));
    else append(entry.buffer->strides);
  }
  return words;
}

std::vector<Space> Arguments::spaces(const Backend& backend) const {
  std::vector<Space> spaces;
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index].buffer == nullptr || entries_[index].buffer->space_on(backend) == Space::global) continue;
    spaces.resize(entries_.size(), Space::global);
    spaces[index] = Space::chip;
  }
  return spaces;
}

}  // namespace tegula::runtime
